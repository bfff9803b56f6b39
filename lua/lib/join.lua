-- Branches and joins. A branch counts its unfinished work: steps, and joins that have not fired. Each of those has
-- `branch.awaited`. With none left it arrives at its join, which fires when all have arrived.
--#include new_step
--#include removal

-- The branch that is waiting for this step or join to end.
local function awaiting(work)
  return work.branch and work.branch.awaited and work.branch.id
end

-- For what follows from this step or join, which stays in its branch.
local function same_branch(work)
  local branch = work.branch
  return branch and { id = branch.id, index = branch.index, awaited = branch.awaited, child = branch.child,
    tolerant = branch.tolerant, around = branch.around }
end

-- A label that names its source stays.
local function distrust_branch(id, label)
  local branch = label and id and get(K.work, 'branch:' .. id)
  if branch and type(branch.untrusted) ~= 'string' then
    branch.untrusted = label
    put(K.work, 'branch:' .. id, branch)
  end
end

local function add_work(branch_id)
  local branch = branch_id and get(K.work, 'branch:' .. branch_id)
  if branch then
    branch.open = branch.open + 1
    put(K.work, 'branch:' .. branch_id, branch)
  end
end

local function remove_branches(branches)
  for id = branches.first, branches.first + branches.count - 1 do
    remove_branch(id)
  end
end

local function remove_join(join)
  put(K.work, 'join:' .. join.id, false)
  put(K.data, input_field(join.id), false)
end

-- For a step that is discarded: the joins that wait for it, and the branches that it or they would have been given.
local function remove_joins_above(step)
  if step.span then
    remove_branches(step.span)
  end
  local branch = step.branch and get(K.work, 'branch:' .. step.branch.id)
  local join = branch and branch.join and get(K.work, 'join:' .. branch.join)
  if join then
    remove_branches(join)
    remove_join(join)
    remove_joins_above(join)
  end
end

local end_work

-- The outer branch, which waited for the join, now waits for the step that the join starts, if there is one.
local function fire(join, input)
  input = input or redis.call('HGET', K.data, input_field(join.id)) or ''
  remove_join(join)
  if join.role and (join.partial or not join.error) then
    create_step({ role = join.role, run = join.run, from = join.from, branch = same_branch(join),
      carry = join.carry, span = { first = join.first, count = join.count } }, input)
  else
    remove_branches(join)
    end_work(awaiting(join), not join.partial and join.error or nil)
  end
end

function end_work(branch_id, failure)
  local branch = branch_id and get(K.work, 'branch:' .. branch_id)
  if not branch then
    return
  end
  branch.open, branch.error = branch.open - 1, branch.error or failure
  put(K.work, 'branch:' .. branch_id, branch)
  if branch.open == 0 and branch.parent then
    end_child(branch_id, branch)
  elseif branch.open == 0 then
    local join, run = get(K.work, 'join:' .. branch.join), change_run(branch.run)
    join.ended, join.error, run.branches_ended = join.ended + 1, join.error or branch.error, run.branches_ended + 1
    put(K.work, 'join:' .. join.id, join)
    if branch.kept and (branch.entry or branch.error or branch.untrusted) then -- for a fork of its join
      put(K.data, 'branched:' .. branch_id,
        { entry = branch.entry, error = branch.error, untrusted = branch.untrusted })
    end
    distrust_branch(awaiting(join), branch.error and not join.partial and branch.untrusted)
    if join.ended == join.count then
      fire(join)
    end
  end
end
