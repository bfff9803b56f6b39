-- A child is a branch that a wait stands in front of, in place of a join. Each step in it names it as
-- `branch.child`, and shares its fate: see stopped.lua.
--#include inbox
--#include past

local function remove_branch(id)
  local branch = get(K.work, 'branch:' .. id)
  put(K.work, 'branch:' .. id, false)
  if branch and not branch.kept then
    forget_branch(id)
  end
end

-- A child's fate has changed. A timer brings its steps into line: they are listed in the run from `first` on.
local function review(run_id, first)
  if first then
    local run = change_run(run_id)
    run.severed, run.discard_from = true, math.min(run.discard_from or first, first)
    set_timer(discard_timer(run_id), now())
    name_to_wake(discard_timer(run_id))
    tell_workers()
  end
end

local function discard_child(wait)
  local branch = get(K.work, 'branch:' .. wait.child)
  if branch and (branch.open > 0 or find_run(branch.run).severed) then
    review(branch.run, branch.listed)
  end
  if wait.till then
    set_timer(overdue_timer(wait.child), nil)
  end
  remove_branch(wait.child)
end

local function time_out(wait)
  close_wait(wait, 'timed_out')
  if wait.child then
    discard_child(wait)
  end
end

local function end_child(id, branch)
  local wait = get(K.work, wait_field(branch.parent, branch.wait))
  if wait and find_step(branch.parent) then
    wait.error, wait.untrusted = branch.error, branch.untrusted
    wait.value = branch.returned and branch_result_field(id) or nil
    close_wait(wait, branch.error and 'failed' or 'done')
    wake_for_wait(find_step(branch.parent))
  end
end
