-- The queues: a stream for each role, of messages that point to its queued steps, and a count of its steps by state.
-- A message goes when it is taken: from then on, its step's timer brings the step back if its worker dies.
-- The streams of the roles in A.roles are the last keys.
--#include lines
--#include timers

local QUEUE = {}
for index, role in ipairs(A.roles or {}) do
  QUEUE[role] = KEYS[#KEYS - #A.roles + index]
end

local vacated = {} -- by role, the lines that steps have left in this call without being taken

local function tally(step, change)
  local field = step.role .. ':' .. step.state
  T.tallies[field] = (T.tallies[field] or 0) + (step.uncounted and 0 or change) -- it has only just been restored
end

local function remove_message(role, queued, name)
  if queued.message then
    return redis.call('XDEL', QUEUE[role], queued.message) > 0 and fields_of(vacated, role)
  elseif redis.call('ZREM', K.lines, place_members(role, queued.line, queued.place, name)) > 0 then
    fields_of(vacated, role)[queued.line] = true
  end
end

-- Even a step that begins may still have its message, if a failover has undone the take.
local function leave_queue(step)
  if step.queued then
    later(remove_message, step.role, step.queued, step_timer(step.id, step.role))
  end
end

closers[#closers + 1] = function()
  for field, change in pairs(T.tallies) do
    if change ~= 0 and redis.call('HINCRBY', K.counts, field, change) == 0 then
      redis.call('HDEL', K.counts, field)
    end
  end
end
