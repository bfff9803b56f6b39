-- Sends a dead, blocked or paused step round again. A dead letter joins the end of its lane with all its attempts.
-- With `fresh`, the step forgets its memos and pinned reads.
-- keys: receipt memory data work records due runs counts changes ready lines
-- args: step roles fresh?
-- outcomes: redriven unchanged
-- reply: wake
--#include transition
--#include children
--#include journal

-- A parent that died of its child's failure waits for the child again. Otherwise the child goes on by itself.
local function rejoin_parent(step)
  local id = step.branch.child
  local child = get(K.work, 'branch:' .. id)
  local parent = child and find_step(child.parent)
  if is_discarded(id) then
    step.branch.child = nil
  elseif step.branch.id == id and parent.dead and parent.dead.of and parent.dead.of[tostring(child.wait)] then
    local wait = get(K.work, wait_field(parent.id, child.wait))
    step.branch.awaited, child.open, child.error, wait.state, wait.error = true, child.open + 1, nil, 'open', nil
    put(K.work, 'branch:' .. id, child)
    save_wait(wait)
  end
end

local function revive(step)
  if child_of(step) then
    rejoin_parent(step)
  end
  for number in pairs(step.dead.of or {}) do
    local wait = get(K.work, wait_field(step.id, number))
    local child = wait and get(K.work, 'branch:' .. wait.child)
    for _, id in ipairs(child and child.dead or {}) do
      if find_step(id) and find_step(id).state == 'dead' then
        revive(find_step(id))
      end
    end
  end
  step.attempts.failures, step.attempts.crashes = 0, 0
  enter_lane(step)
end

return transition(function()
  even_when_full()
  local step = find_task() and find_step(A.step)
  if not step or step.role ~= A.roles[1] or find_run(step.run).stopped then
    return { outcome = 'unchanged' }
  elseif step.state == 'dead' then
    revive(step)
  elseif step.state == 'blocked' or step.state == 'paused' then
    unblock(step)
  else
    return { outcome = 'unchanged' }
  end
  if is_over(find_run(step.run)) then
    change_run(step.run).deadline = nil -- a person's word outranks a deadline that has passed
  end
  if A.fresh then
    clear_journal(step, true)
  end
  return { outcome = 'redriven' }
end)
