-- A child is a branch that a wait stands in front of, in place of a join. Each step in it names it as
-- `branch.child`, and is called off once the branch's record has gone.
--#include inbox

local function branch_result_field(id)
  return 'returned:' .. id
end

local function remove_branch(id)
  local branch = get(K.work, 'branch:' .. id)
  put(K.work, 'branch:' .. id, false)
  if branch and branch.returned then
    put(K.data, branch_result_field(id), false)
  end
  if not find_step(id) then
    put(K.data, input_field(id), false)
  end
end

-- Its steps can act no more. A timer removes them: they are listed in the run from the child's own first step on.
local function discard_child(wait)
  local branch = get(K.work, 'branch:' .. wait.child)
  if branch and branch.open > 0 then
    local run = change_run(branch.run)
    run.discard_from = math.min(run.discard_from or branch.listed, branch.listed)
    set_timer(discard_timer(branch.run), now())
    name_to_wake(discard_timer(branch.run))
  end
  remove_branch(wait.child)
end

local function end_child(id, branch)
  local wait = get(K.work, wait_field(branch.parent, branch.wait))
  wait.error, wait.untrusted = branch.error, branch.untrusted
  wait.value = branch.returned and branch_result_field(id) or nil
  close_wait(wait, branch.error and 'failed' or 'done')
  wake_for_wait(find_step(branch.parent))
end

-- For a step that is going: its children are discarded, and the signals that it never took go back.
local function remove_waits(step)
  local waits = {}
  for number = step.replay.journal or 0, 1, -1 do
    local wait = get(K.work, wait_field(step.id, number))
    waits[#waits + 1] = wait or nil
    if wait and wait.state == 'open' then
      close_wait(wait, 'dropped')
    end
  end
  for _, wait in ipairs(waits) do
    if wait.child then
      discard_child(wait)
    elseif wait.state == 'offered' then
      give_back(wait)
    elseif wait.value then
      put(K.data, wait.value, false)
    end
    put(K.work, wait_field(step.id, wait.number), false)
  end
end
