-- A step becomes a dead letter.
--#include join
--#include enclosing

-- Under a join that takes partial results, a dead letter's branch no longer waits for it. Otherwise it still does:
-- the run fails, and a redrive can still complete the join.
-- A step that has only `spent` the budget has not failed, so every branch still waits for it. Its parent is
-- told, and becomes a dead letter in turn, or it would hold up its lane.
local function bury(step, failure, spent)
  local branch = not spent and step.branch or {}
  release_own_lock(step)
  leave_lane(step)
  withdraw_requests(step, true)
  step.attempts.error = failure
  move(step, 'dead', nil, { tolerated = branch.tolerant })
  review(step.run, step.replay.children)
  local is_awaited_by_parent = spent or (branch.tolerant and branch.id == branch.child)
  local child = is_awaited_by_parent and child_of(step) and get(K.work, 'branch:' .. child_of(step))
  if child then -- for when its parent asks again
    child.dead = child.dead or {}
    table.insert(child.dead, step.id)
    put(K.work, 'branch:' .. child_of(step), child)
  end
  local parent = spent and child and find_step(child.parent)
  if parent then
    parent.replay.spent = failure
    save_step(parent)
    wake_for_wait(parent)
  end
  if branch.tolerant then
    branch.around = enclosing(branch) -- a retry may come after their records have gone
    end_work(awaiting(step), failure)
    branch.awaited = nil
  else
    list_cause(change_run(step.run), step)
  end
end
