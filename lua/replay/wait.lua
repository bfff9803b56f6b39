-- Opens the wait with this `number` in the step's journal, or looks at it again. It is for the signal `name`, for a
-- child of the second role in `roles`, or else only for its `timeout`. With `drop`, its handler has given up on a
-- signal. With `pin_head`, a replay sees the role's own namespace as it is now.
-- keys: receipt memory data work records due runs counts changes ready lines
-- args: step claim roles number reads? untrusted? journal? request? name? timeout? drop? pin_head?
-- args: inherited? events_kept?
-- blobs: input? question?
-- outcomes: wait moved lost over_budget
-- reply: ns wait value wake
--#include transition
--#include claim
--#include new_step
--#include children

local function start_child(step, wait)
  local id = next_id()
  local child = { id = id, role = A.roles[2], run = step.run, carry = A.inherited,
    branch = { id = id, awaited = true, child = id, tolerant = true } }
  create_step(child, B.input)
  put(K.work, 'branch:' .. id,
    { run = step.run, open = 1, parent = step.id, wait = wait.number, within = child_of(step), listed = child.listed })
  put(K.counts, child.role, '1')
  wait.child = id
end

local function ask(step, wait)
  if not wait.question then
    local run = change_run(step.run)
    run.events_kept = A.events_kept
    wait.question = step.run .. '-' .. add_event(step.run, run, 'question 0\n' .. B.question, step.id)
  end
  put(K.work, 'question:' .. wait.question, { step = step.id, number = wait.number, name = wait.name })
end

local function await_signal(step, wait)
  local inbox = inbox_of(wait.name)
  if B.question then
    ask(step, wait)
  end
  if inbox.first <= inbox.last then
    local field = signal_field(wait.name, inbox.first)
    hand_signal(wait, redis.call('HGET', K.data, field))
    put(K.data, field, false)
    inbox.first = inbox.first + 1
  else
    inbox.back = inbox.back + 1
    wait.state, wait.place = 'open', inbox.back
    put(K.work, place_field(wait.name, wait.place), { step = step.id, number = wait.number })
  end
  save_inbox(wait.name, inbox)
end

local function drop(wait)
  if wait.value then
    give_back(wait)
  elseif wait.state == 'open' then
    close_wait(wait, 'dropped')
  end
end

local function open(step)
  local wait = { step = step.id, number = A.number, name = A.name, state = A.name and 'dropped' or 'open',
    till = A.timeout and now() + A.timeout }
  if B.input then
    start_child(step, wait)
  end
  local replay, name = step.replay, step.running.ns
  if A.pin_head and name then
    replay.pins = replay.pins or {}
    replay.pins[name] = replay.pins[name] or namespace(name).rev
  end
  replay.waits = true
  return wait
end

return transition(function()
  even_when_full()
  local refusal = pin_reads()
  if refusal then
    return refusal
  end
  local step, wait = claimed_step(), get(K.work, wait_field(A.step, A.number))
  if A.drop then
    drop(wait or {})
    return { outcome = 'wait' }
  elseif not wait and B.input and passes_budget(step.run, 1, 0) then
    return { outcome = 'over_budget' }
  end
  wait = wait or open(step)
  if wait.state == 'dropped' then
    await_signal(step, wait)
  end
  if wait.state == 'offered' then
    wait.state = 'done'
  elseif wait.state == 'open' and wait.till and wait.till <= now() then
    close_wait(wait, 'timed_out')
    if wait.child then
      discard_child(wait)
    end
  end
  save_wait(wait)
  return { outcome = 'wait', wait = wait }
end, function(reply)
  if reply.wait and not claimed_step() then
    return { '{"outcome":"lost"}' }
  elseif reply.wait and reply.wait.value then
    return { cjson.encode(reply), 'value', redis.call('HGET', K.data, reply.wait.value) }
  end
end)
