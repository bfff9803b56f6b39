-- Sends a dead, blocked or paused step round again. A dead letter joins the end of its lane with all its attempts.
-- With `fresh`, the step forgets its memos and pinned reads. Once a child's call has failed, only its parent can ask
-- for it again: the reply names the `parent`, if that is a dead letter too. `expect` is the run's version.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: step roles fresh? expect?
-- outcomes: redriven unchanged stale
-- reply: parent wake
--#include transition
--#include children
--#include again

local function dead_parent(step)
  local branch = get(K.work, 'branch:' .. child_of(step))
  local parent = branch and find_step(branch.parent)
  return parent and parent.dead and { parent.id, parent.role } or nil
end

return transition(function()
  even_when_full()
  local step = find_task() and find_step(A.step)
  if step and A.expect and A.expect ~= version_of_run(find_run(step.run)) then
    return { outcome = 'stale' }
  elseif not (step and step.role == A.roles[1] and (step.dead or step.blocked or step.state == 'paused'))
    or find_run(step.run).stopped then
    return { outcome = 'unchanged' }
  end
  if A.fresh then
    start_afresh(step, 'all')
  end
  if child_of(step) and not step.outbox and fate_by_calls(child_of(step)) then
    return { outcome = 'unchanged', parent = dead_parent(step) }
  elseif step.dead then
    revive(step)
  else
    attend_to_step(step, nil)
    step.replay.revised = (step.replay.revised or 0) + 1
    unblock(step)
  end
  change_run(step.run).retried = (find_run(step.run).retried or 0) + 1
  if is_over(find_run(step.run)) then
    change_run(step.run).deadline = nil -- a person's word outranks a deadline that has passed
  end
  return { outcome = 'redriven' }
end)
