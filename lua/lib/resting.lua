-- Where a group that is at its limit has steps: a list of its timers, once for each priority that it has in that
-- partition. Whoever finds a permit free resumes the first of the priority that is due, which stays first until served.
--#include changes
--#include priorities

local RANKS = { high = 0, normal = 1e13, low = 2e13 } -- a score is a rank plus a time
local SPAN = 1e13 - 1

local function unlist(waiter, priority)
  redis.call('ZREM', K.waiters, priority .. ':' .. waiter)
end

-- `steps` has the number of its steps at each priority.
local function list(waiter, steps)
  for priority, rank in pairs(RANKS) do
    if (steps[priority] or 0) > 0 then
      redis.call('ZADD', K.waiters, 'NX', rank + now(), priority .. ':' .. waiter)
    else
      unlist(waiter, priority)
    end
  end
end

local function first_waiters()
  local firsts = {}
  for priority, rank in pairs(redis.call('EXISTS', K.waiters) == 1 and RANKS or {}) do
    local member = redis.call('ZRANGE', K.waiters, rank, rank + SPAN, 'BYSCORE', 'LIMIT', 0, 1)[1]
    firsts[priority] = member and member:sub(#priority + 2)
  end
  return firsts
end

local function read_passed()
  return cjson.decode(redis.call('GET', K.passed) or '{}')
end

local function next_waiter()
  local firsts = first_waiters()
  return next(firsts) and firsts[due_priority(firsts, read_passed())]
end

-- The priority at which a waiter that has got a permit is to start a step. It loses its place at that one.
local function serve(waiter, steps, keep_for)
  local waiting, passed = first_waiters(), read_passed()
  local chosen = due_priority(steps, passed)
  for priority in pairs(steps) do
    waiting[priority] = true
  end
  local counts = pass_over(waiting, passed, chosen)
  if counts then
    redis.call('SET', K.passed, counts, 'PX', ('%d'):format(keep_for))
  else
    redis.call('UNLINK', K.passed)
  end
  unlist(waiter, chosen)
  steps[chosen] = steps[chosen] - 1
  return chosen
end
