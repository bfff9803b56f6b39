-- Releases a lock that is still live, and wakes the steps that waited for it.
-- keys: receipt memory work records due runs counts changes ready lines attention
-- args: ns holder
-- outcomes: released lost
-- reply: wake
--#include transition
--#include removal

return transition(function()
  even_when_full()
  local task = find_task()
  if not (task and holds_lock(A.ns, A.holder)) then
    return { outcome = 'lost' }
  end
  -- Retention waits for locks. One that lapsed is never counted off, so the time bounds the wait.
  task.locks = task.locks - 1
  task.locked_till = task.locks > 0 and task.locked_till or nil
  save_task(task)
  release_lock(A.ns, A.holder)
  return { outcome = 'released' }
end)
