-- Sets when a task is deleted unless new work comes first; without `after`, keeps it for good.
-- keys: receipt memory due
-- args: after?
-- outcomes: set missing
--#include transition
--#include task

return transition(function()
  even_when_full()
  local task = find_task()
  if not task then
    return { outcome = 'missing' }
  end
  task.doomed, task.kept = A.after and true, not A.after or nil
  task.retention = A.after and task.retention
  set_expiry(task, A.after and now() + A.after)
  return { outcome = 'set' }
end)
