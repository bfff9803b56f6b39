-- The queues: one stream for each role, read through one consumer group, and a count of the steps that are
-- not on them. The streams of the roles in A.roles are the last keys.
--#include lines
--#include timers

local GROUP = 'workers'
local QUEUE = {}
for index, role in ipairs(A.roles or {}) do
  QUEUE[role] = KEYS[#KEYS - #A.roles + index]
end

local vacated = {} -- the roles that queued steps have left, and those steps' lines

-- All workers share one consumer name: claims say who owns a step, and no dead consumers pile up.
local function read_queue(queue, count)
  local found = redis.pcall('XREADGROUP', 'GROUP', GROUP, 'worker', 'COUNT', count, 'STREAMS', queue, '>')
  if found and found.err then
    redis.pcall('XGROUP', 'CREATE', queue, GROUP, '0', 'MKSTREAM')
    found = redis.call('XREADGROUP', 'GROUP', GROUP, 'worker', 'COUNT', count, 'STREAMS', queue, '>')
  end
  return found and found[1] and found[1][2] or {}
end

local function tally(step, change)
  if step.state and step.state ~= 'queued' and not step.message then
    local field = step.role .. ':' .. step.state
    T.tallies[field] = (T.tallies[field] or 0) + change
  end
end

-- A message is pending or else in the stream, as even a running step's is if a failover has undone its take.
local function drop_message(queue, id)
  if redis.call('XACK', queue, GROUP, id) == 0 then
    redis.call('XDEL', queue, id)
  end
end

local function acknowledge(step)
  if step.message then
    later(drop_message, QUEUE[step.role], step.message)
  end
  if step.state == 'queued' and step.message then
    later(fields_of, vacated, step.role)
  elseif step.state == 'queued' and step.place then
    later('ZREM', K.lines, place_members(step.role, step.line, step.place, step_timer(step.id, step.role)))
    later(function(role, line) fields_of(vacated, role)[line] = true end, step.role, step.line)
  end
  step.message, step.line, step.place = nil, nil, nil
end

closers[#closers + 1] = function()
  for field, change in pairs(T.tallies) do
    if change ~= 0 and redis.call('HINCRBY', K.counts, field, change) == 0 then
      redis.call('HDEL', K.counts, field)
    end
  end
end
