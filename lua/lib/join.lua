-- Branches and joins. A branch counts its unfinished work: steps, and joins that have not fired. Each of those names
-- the branch in its field `part`. With none left the branch arrives at its join, which fires when all have arrived.
--#include lifecycle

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
  local branch = step.branch and get(K.work, 'branch:' .. step.branch)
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
    create_step({ role = join.role, run = join.run, branch = join.branch, part = join.part, child = join.child,
      tolerant = join.tolerant, carry = join.carry, span = { first = join.first, count = join.count } }, input)
  else
    remove_branches(join)
    end_work(join.part, not join.partial and join.error or nil)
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
    if join.ended == join.count then
      fire(join)
    end
  end
end

-- Opens a branch for each of `fan.inputs`, and their join.
local function fan_out(step, fan)
  local run, count = change_run(step.run), #fan.inputs
  local join = { id = next_id(), role = fan.join, run = step.run, branch = step.branch, part = step.part,
    child = step.child, tolerant = step.tolerant, carry = A.inherited, partial = fan.partial, count = count, ended = 0 }
  join.first, run.branches = join.id + 1, run.branches + count
  put(K.work, 'join:' .. join.id, join)
  put(K.data, input_field(join.id), B.inputs(fan.join_input))
  add_work(step.part)
  for _, input in ipairs(fan.inputs) do
    local id = next_id()
    put(K.work, 'branch:' .. id, { join = join.id, run = step.run, open = 1 })
    fields_of(T.loaded, K.work)['lane:' .. fan.role .. ':' .. id] = false -- new, so not worth a lookup
    create_step({ id = id, role = fan.role, run = step.run, branch = id, part = id, child = step.child,
      tolerant = step.tolerant or fan.partial, carry = A.inherited }, B.inputs(input))
  end
  if count == 0 then
    fire(join, B.inputs(fan.join_input))
  end
end

-- Under a join that takes partial results, a dead letter's branch no longer waits for it. Otherwise it still does:
-- the run fails, and a redrive can still complete the join.
local function bury(step, failure)
  release_lock(step.ns, step.claim)
  leave_lane(step)
  withdraw_requests(step, true)
  step.error, step.tolerated = failure, step.tolerant
  move(step, 'dead')
  if step.tolerant then
    local child = step.child and step.part == step.child and get(K.work, 'branch:' .. step.child)
    if child then -- for a redrive of its parent
      child.dead = child.dead or {}
      table.insert(child.dead, step.id)
    end
    end_work(step.part, failure)
    step.part = nil
  else
    list_cause(change_run(step.run), step)
  end
end
