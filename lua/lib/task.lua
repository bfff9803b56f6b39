-- The task's own record: its incarnation, its counters, and when it expires.
--#include changes
--#include timers

local INCIDENTS_KEPT = 50

local function find_task()
  local task = get(K.memory, 'task')
  return task and not task.deleting and task
end

local function save_task(task)
  put(K.memory, 'task', task)
end

local function being_deleted()
  local task = get(K.memory, 'task')
  return task and task.deleting
end

local function ensure_task()
  local task = find_task()
  if not task then
    -- The caller's name is random, so no two incarnations share this.
    task = { incarnation = ARGV[2]:gsub(' ', '.'), steps = 0, open = 0, incidents = 0 }
    save_task(task)
    later('ZADD', K.tasks, now(), A.task)
  end
  return task
end

local function set_expiry(task, at)
  task.expires = at
  set_timer(task_timer(), at)
  save_task(task)
end

-- Activity restarts the retention period. New work from outside also cancels a one-off expiry.
local function touch(task, from_outside)
  task.retention = not task.kept and (A.retention or task.retention) or nil
  if from_outside and task.doomed then
    task.doomed = nil
    set_expiry(task, nil)
  end
  if task.retention and not task.doomed then
    set_expiry(task, now() + task.retention)
  end
end

-- An effect under a business key is in another slot. The task notes it before claiming it, so that an erasure finds it.
-- `named` is its key, a space, and for how long it is kept, unless that is for good.
local function note_business_effect(named)
  local key, keep = named:match('^(%x+) (%d*)$')
  put(K.records, 'business:' .. key, keep == '' and '1' or 'kept ' .. keep)
end

-- Refusals and takeovers leave no entry, so the last few are kept for whoever asks what happened.
local function note_incident(kind, agent, name, step)
  local task = find_task()
  if task then
    task.incidents = task.incidents + 1
    save_task(task)
    put(K.memory, 'incident:' .. task.incidents % INCIDENTS_KEPT,
      { number = task.incidents, kind = kind, agent = agent, ns = name, step = step, at = now() })
  end
end
