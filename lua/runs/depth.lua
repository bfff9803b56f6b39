-- Counts the steps of the one role in `roles`, in one partition, by state. `age` is the oldest queued step's wait.
-- keys: counts lines unreadable
-- args: roles
-- outcomes: depth
-- reply: steps age paused
--#include queue

local role = A.roles[1]
local steps = { unreadable = 0 }
for _, state in ipairs({ 'queued', 'running', 'waiting', 'held', 'delayed', 'paused', 'parked', 'blocked', 'dead' }) do
  steps[state] = tonumber(redis.call('HGET', K.counts, role .. ':' .. state) or 0)
end
local first = redis.call('XRANGE', QUEUE[role], '-', '+', 'COUNT', 1)[1]
local _, number = first_of('q:' .. role .. ':')
local oldest = math.min(now(), first and 0 + first[1]:match('^%d+') or now(), number and number / 1000 or now())
for _, message in ipairs(redis.call('XRANGE', K.unreadable, '-', '+')) do
  steps.unreadable = steps.unreadable + (message[2][2] == role and 1 or 0)
end
local paused = redis.call('HEXISTS', K.counts, role .. ':pause') == 1 or nil
return { cjson.encode({ outcome = 'depth', steps = steps, age = math.floor(now() - oldest), paused = paused }) }
