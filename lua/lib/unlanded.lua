-- For each role, the steps that may be cut short or have been, oldest first. Their history stays until a later step of
-- the role has landed, so that it can tell of them. The task's record says which roles have such a list.
--#include run

local function unlanded_field(role)
  return 'unlanded:' .. role
end

local function unlanded(role)
  return (find_task().unlanded or {})[role] and get(K.data, unlanded_field(role)) or {}
end

local function is_unlanded(step)
  for _, listed in ipairs(unlanded(step.role)) do
    if listed.id == step.id then
      return true
    end
  end
end

local function list_as_unlanded(step)
  local task, list = find_task(), unlanded(step.role)
  list[#list + 1] = { id = step.id, run = step.run, listed = step.listed }
  task.unlanded = task.unlanded or {}
  task.unlanded[step.role] = true
  save_task(task)
  put(K.data, unlanded_field(step.role), list)
end

-- As a step lands. If it has asked for the list, those that came after it stay.
local function strike_off_unlanded(step)
  local task, list, later_ones, is_later = find_task(), unlanded(step.role), {}, false
  for _, listed in ipairs(list) do
    if is_later then
      later_ones[#later_ones + 1] = listed
    else
      change_run(listed.run) -- which sets the timer of its history
    end
    is_later = is_later or (listed.id == step.id and step.replay.asked)
  end
  task.unlanded[step.role] = later_ones[1] and true
  task.unlanded = next(task.unlanded) and task.unlanded
  save_task(task)
  put(K.data, unlanded_field(step.role), later_ones[1] and later_ones or false)
end
