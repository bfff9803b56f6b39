-- Discards a child whose time is up, whether or not its parent runs again. A halted one is left to its parent.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: child
-- outcomes: timed_out unchanged
-- reply: wake
--#include transition
--#include children

return transition(function()
  even_when_full()
  local branch = find_task() and get(K.work, 'branch:' .. A.child)
  local wait = branch and get(K.work, wait_field(branch.parent, branch.wait))
  local is_early = wait and wait.till and wait.till > now()
  set_timer(overdue_timer(A.child), is_early and wait.till)
  if not wait or is_early or wait.state ~= 'open' or fate_by_calls(A.child) ~= 'overdue' then
    return { outcome = 'unchanged' }
  end
  time_out(wait)
  wake_for_wait(find_step(branch.parent))
  return { outcome = 'timed_out' }
end)
