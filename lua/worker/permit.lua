-- Hands out one of the fleet-wide permits of a role, or of a group in it. `interval` is the least time between two
-- starts, in microseconds. A caller that must wait is told for about how many milliseconds, if that is known.
-- A `waiter` is the timer of a group that rests in some partition, with `steps` there by priority. It is told the
-- `priority` to start. The caller should resume the `next` waiter, at once or `after` so many milliseconds.
-- The roles that share a limit each give their name as `turn`, and are served in the order of their first refusals.
-- keys: receipt permits pace waiters passed lapses
-- args: holder lease concurrency? interval? waiter? steps? turn?
-- outcomes: granted wait
-- reply: wait priority next after
--#include transition
--#include resting
--#include lapses

local BURST = 20000 -- starts may bunch by this much, or a fast rate could never be reached
local ASKS_WITHIN = 250 -- ms, for a role that has steps and a worker with room
local micros, interval = now() * 1000, A.interval or 0
local leeway = math.min(BURST, interval * 10)
local lead = math.min(BURST, interval * 2) -- a waiter is resumed this early, since it takes a while to ask again

local function ms_until(at)
  return math.ceil((at - micros) / 1000)
end

local function keep_at_least(key, ms)
  later('PEXPIRE', key, ('%d'):format(ms), 'NX') -- Redis 7.2.4 would spell a round number as 1e+8
  later('PEXPIRE', key, ('%d'):format(ms), 'GT')
end

-- How many permits are free.
local function room()
  if not A.concurrency then
    return math.huge
  end
  redis.call('ZREMRANGEBYSCORE', K.permits, '-inf', now())
  return A.concurrency - redis.call('ZCARD', K.permits)
end

local function earliest_start()
  local at = math.max(tonumber(redis.call('GET', K.pace) or 0), micros)
  -- No start can have put it further ahead than this, unless the server's clock has stepped back.
  return at > micros + leeway + interval and micros or at
end

local function attend_to_waiters(reply, free, next_start)
  local is_early, waiters = next_start > micros + leeway, redis.call('ZCARD', K.waiters)
  local all_served = ms_until(next_start + waiters * interval)
  local keep_for = 2 * (all_served + A.lease)
  if reply.outcome == 'granted' then
    reply.priority = serve(A.waiter, A.steps, keep_for)
  end
  if waiters > 0 or free <= 0 or is_early then
    list(A.waiter, A.steps)
    keep_at_least(K.waiters, keep_for)
    reply.next = free > 0 and next_waiter() or nil
    reply.after = reply.next and is_early and ms_until(next_start - lead) or nil
  end
  reply.wait = reply.wait and all_served
end

-- Returns how many roles are ahead of the caller's, and a function that stores them. One that stops asking goes.
local function join_turns(next_start)
  local turns, place = {}, nil
  for _, turn in ipairs(cjson.decode(redis.call('GET', K.passed) or '[]')) do
    if turn.till > now() or turn.role == A.turn then
      turns[#turns + 1], place = turn, turn.role == A.turn and #turns + 1 or place
    end
  end
  place = place or #turns + 1
  turns[place] = { role = A.turn, till = now() + ms_until(next_start) + ASKS_WITHIN }
  return place - 1, function(is_served)
    local lasts = ('%d'):format(turns[place].till - now() + math.ceil(interval / 1000))
    if is_served then table.remove(turns, place) end
    later('SET', K.passed, turns[1] and cjson.encode(turns) or '[]', 'PX', lasts)
  end
end

return transition(function()
  even_when_full()
  local reply, free, next_start = { outcome = 'wait' }, room(), earliest_start()
  local ahead, store_turns = 0, nil
  if A.turn then
    ahead, store_turns = join_turns(next_start)
  end
  if free > 0 and next_start > micros + leeway then
    reply.wait = ms_until(next_start)
  elseif free > ahead and next_start + ahead * interval <= micros + leeway then
    reply.outcome, free, next_start = 'granted', free - 1, next_start + interval
    if A.concurrency then
      later('ZADD', K.permits, now() + A.lease, A.holder)
      if A.waiter then -- or a dead holder's group would keep the key for ever
        lapse(K.permits, A.lease, true)
      end
    end
    if A.interval then
      later('SET', K.pace, ('%.0f'):format(next_start))
      lapse(K.pace, ms_until(next_start) + 1000)
    end
  end
  if A.turn then
    store_turns(reply.outcome == 'granted')
  elseif A.waiter then
    attend_to_waiters(reply, free, next_start)
  end
  return reply
end)
