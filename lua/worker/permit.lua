-- Hands out one of the fleet-wide permits of a role, or of a group in it. `interval` is the least time between two
-- starts, in microseconds. A caller that must wait is told for about how many milliseconds, if that is known.
-- A `waiter` is the timer of a group that rests in some partition, with `steps` there by priority. It is told the
-- `priority` to start. The caller should resume the `next` waiter, at once or `after` so many milliseconds.
-- The roles that share a limit each give their name as `turn`, and are served in the order of their first refusals.
-- A role's other limits may keep it from asking again for a `detour` of so many milliseconds.
-- keys: receipt permits pace waiters passed lapses
-- args: holder lease concurrency? interval? waiter? steps? turn? detour?
-- outcomes: granted wait
-- reply: wait priority next after
--#include transition
--#include resting
--#include lapses
--#include turns

local BURST = 20000 -- starts may bunch by this much, or a fast rate could never be reached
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

return transition(function()
  even_when_full()
  local reply, free, next_start = { outcome = 'wait' }, room(), earliest_start()
  local turns, place, starts_ahead = {}, 1, 0
  if A.turn then
    turns, place = read_turns()
  end
  for index = 1, place - 1 do
    starts_ahead = starts_ahead + (turns[index].stands_by and 0 or 1)
  end
  if free > 0 and next_start > micros + leeway then
    reply.wait = ms_until(next_start)
  elseif free >= place and next_start + starts_ahead * interval <= micros + leeway then
    reply.outcome, free, next_start = 'granted', free - 1, next_start + interval
    if A.concurrency then
      later('ZADD', K.permits, now() + A.lease, A.holder)
      lapse(K.permits, A.lease, true) -- or a dead holder would keep the key for ever
    end
    if A.interval then
      later('SET', K.pace, ('%.0f'):format(next_start))
      lapse(K.pace, ms_until(next_start) + 1000)
    end
  end
  if A.turn then
    if reply.outcome ~= 'granted' then
      table.insert(turns, place, turn_for(ms_until(next_start) + A.detour))
    end
    store_turns(turns, math.ceil(interval / 1000))
  elseif A.waiter then
    attend_to_waiters(reply, free, next_start)
  end
  return reply
end)
