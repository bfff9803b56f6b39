-- Branches and joins. A branch counts its open parts (steps, and joins that have not fired); when the last
-- one closes it arrives at its join, which fires when the last branch has arrived.
--#include lifecycle

local function open_part(branch_id)
  local branch = branch_id and get(K.work, 'branch:' .. branch_id)
  if branch then
    branch.open = branch.open + 1
    put(K.work, 'branch:' .. branch_id, branch)
  end
end

local function remove_branch(id)
  put(K.work, 'branch:' .. id, false)
  if not find_step(id) then
    put(K.data, 'input:' .. id, false)
  end
end

local function remove_branches(span)
  for id = span.first, span.first + span.count - 1 do
    remove_branch(id)
  end
end

local function remove_join(join)
  put(K.work, 'join:' .. join.id, false)
  put(K.data, 'input:' .. join.id, false)
end

local close_part

-- The join's own part in the outer branch passes to the step it starts, or closes if it starts none.
local function fire(join, input)
  input = input or redis.call('HGET', K.data, 'input:' .. join.id) or ''
  remove_join(join)
  if join.role and (join.partial or not join.error) then
    local span = { first = join.first, count = join.count }
    create_step({ role = join.role, run = join.run, branch = join.branch, part = join.part,
      tolerant = join.tolerant, carry = join.carry, span = span }, input)
  else
    remove_branches(join)
    close_part(join.part, not join.partial and join.error or nil)
  end
end

function close_part(branch_id, failure)
  local branch = branch_id and get(K.work, 'branch:' .. branch_id)
  if not branch then
    return
  end
  branch.open, branch.error = branch.open - 1, branch.error or failure
  put(K.work, 'branch:' .. branch_id, branch)
  if branch.open == 0 then
    local join, run = get(K.work, 'join:' .. branch.join), change_run(branch.run)
    join.ended, join.error, run.branches_ended = join.ended + 1, join.error or branch.error, run.branches_ended + 1
    put(K.work, 'join:' .. join.id, join)
    if join.ended == join.count then
      fire(join)
    end
  end
end

-- Opens `fan.count` branches whose inputs are the blobs after number `at`, and a join whose input is that blob.
local function fan_out(step, fan, at)
  local run = change_run(step.run)
  local join = { id = next_id(), role = fan.join, run = step.run, branch = step.branch, part = step.part,
    tolerant = step.tolerant, carry = A.carry, partial = fan.partial, count = fan.count, ended = 0 }
  join.first, run.branches = join.id + 1, run.branches + fan.count
  put(K.work, 'join:' .. join.id, join)
  put(K.data, 'input:' .. join.id, blob(at))
  open_part(step.part)
  for index = 1, fan.count do
    local id = next_id()
    put(K.work, 'branch:' .. id, { join = join.id, run = step.run, open = 1 })
    fields_of(loaded, K.work)['lane:' .. fan.role .. ':' .. id] = false -- new, so not worth a lookup
    create_step({ id = id, role = fan.role, run = step.run, branch = id, part = id,
      tolerant = step.tolerant or fan.partial, carry = A.carry }, blob(at + index))
  end
  if fan.count == 0 then
    fire(join, blob(at))
  end
end

-- Under a join that takes partial results a dead letter ends its part, for good. Otherwise the part stays open:
-- the run fails, and a redrive can still complete the join.
local function bury(step, failure)
  release_lock(step.ns, step.claim)
  leave_lane(step)
  step.error, step.tolerated = failure, step.tolerant
  move(step, 'dead')
  if step.tolerant then
    close_part(step.part, failure)
    step.part = nil
  else
    change_run(step.run).error = failure
  end
end
