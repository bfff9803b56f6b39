-- A timer's name says what to wake: `kind:id:role:task`. A step's is also its message on its queue.
--#include changes

local function timer_name(kind, id, role)
  return kind .. ':' .. id .. ':' .. role .. ':' .. A.task
end

-- Timers that are due together fire in the order of their names, which the padding makes the order sent.
local function step_timer(id, role)
  return timer_name('step', ('%010d'):format(id), role)
end

local function run_timer(id)
  return timer_name('run', id, '')
end

local function discard_timer(run_id)
  return timer_name('discard', run_id, '')
end

local function overdue_timer(child)
  return timer_name('overdue', child, '')
end

local function remains_timer(step_id)
  return timer_name('remains', step_id, '')
end

local function events_timer(run_id)
  return timer_name('events', run_id, '')
end

local function history_timer(run_id)
  return timer_name('history', run_id, '')
end

-- An effect under a business key is in another slot, so a timer has it forget its arguments.
local function forget_later(effect_key)
  set_timer(timer_name('forget', effect_key, ''), now() + 5000)
  name_to_wake(timer_name('forget', effect_key, ''))
end

local function restored_timer()
  return timer_name('restored', '', '')
end

local function task_timer()
  return timer_name('task', '', '')
end

local function withdrawal_timer(effect_key, in_task, step_id, role)
  return timer_name('withdraw', effect_key .. (in_task and '@' or '.') .. step_id, role)
end

-- It belongs to no task, so it names its partition by its hash tag, and the group in the task's place.
local function rest_timer(role, group)
  return 'rest:' .. K.due:match('{(%d+)}:due$') .. ':' .. role .. ':' .. group
end

local function is_step_timer(name, role)
  return name:match('^step:%d+:([^:]+):.') == role
end
