-- What a landing starts: A.sends and A.fans, whose inputs are in B.inputs.
--#include join

-- Opens a branch for each of `fan.inputs`, and their join.
local function fan_out(step, fan)
  local run, count, outer = change_run(step.run), #fan.inputs, step.branch or {}
  local join = { id = next_id(), role = fan.join, run = step.run, branch = same_branch(step), carry = A.inherited,
    from = step.id, partial = fan.partial, count = count, ended = 0 }
  join.first, run.branches = join.id + 1, run.branches + count
  put(K.work, 'join:' .. join.id, join)
  put(K.data, input_field(join.id), B.inputs(fan.join_input))
  add_work(awaiting(step))
  for number, input in ipairs(fan.inputs) do
    local id = next_id()
    put(K.work, 'branch:' .. id, { join = join.id, run = step.run, open = 1, kept = keeps_history(run) or nil })
    fields_of(T.loaded, K.work)['lane:' .. fan.role .. ':' .. id] = false -- new, so not worth a lookup
    local branch = { id = id, index = number - 1, awaited = true, child = outer.child,
      tolerant = outer.tolerant or fan.partial }
    create_step({ id = id, role = fan.role, run = step.run, from = step.id, branch = branch, carry = A.inherited },
      B.inputs(input))
  end
  if count == 0 then
    fire(join, B.inputs(fan.join_input))
  end
end

-- Returns the last step that was sent.
local function follow_up(step)
  local sent
  for _, send in ipairs(A.sends or {}) do
    add_work(awaiting(step))
    sent = { role = send.role, run = step.run, from = step.id, branch = same_branch(step), carry = A.inherited,
      outbox = send.outbox }
    create_step(sent, B.inputs(send.input), send.delay)
  end
  for _, fan in ipairs(A.fans or {}) do
    fan_out(step, fan)
  end
  for index = 2, #A.roles do
    put(K.counts, A.roles[index], '1')
  end
  return sent
end
