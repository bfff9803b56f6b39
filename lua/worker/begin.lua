-- Begins a step that was taken: claims it under a lease, with the lock on the namespace it writes.
-- With `untaken` it first takes the message, if the admission rule has no other step to choose, which spares an idle
-- worker a round trip. The reply has the `step` only while the claim holds.
-- keys: receipt memory data work records due runs counts changes ready lines attention
-- args: step message roles claimant untaken?
-- outcomes: begun gone locked suspect
-- reply: offer priority group tags new_effects step drift input head synced incarnation entry
--#include batch
--#include start

-- A step that was running when two workers died may be the cause. It runs apart from other suspects, so that
-- further crashes are counted against the right step.
local SUSPECT_AFTER, SUSPECT_WAIT = 2, 500

local function wait_for_lock(step, name)
  local ns = namespace(name)
  move(step, 'paused', ns.lock.till, { lock = name })
  ns.waiters = ns.waiters or {}
  for _, id in ipairs(ns.waiters) do
    if id == step.id then return end
  end
  table.insert(ns.waiters, step.id)
  save_namespace(name, ns)
end

local function wait_for_replaced_runs(step)
  for _, id in ipairs(step.after) do
    if find_run(id).live + find_run(id).blocked > 0 then
      move(step, 'paused', now() + A.claimant.lease)
      return true
    end
  end
end

-- A whole take, written at once: if what follows fails, the timer brings the step back.
local function take_if_first(role)
  local first = not has_lines(role) and not is_paused(role)
    and redis.call('XRANGE', QUEUE[role], '-', '+', 'COUNT', '1')[1]
  if first and first[1] == A.message then
    redis.call('ZADD', K.due, now() + A.claimant.lease, first[2][2])
    return redis.call('XDEL', QUEUE[role], A.message)
  end
end

local function begin(role, claimant)
  local step = find_task() and find_step(A.step)
  if not (step and step.queued and (step.queued.message or step.queued.place) == A.message) then
    if not (step and step.role == role and step.state == 'queued') then
      set_timer(step_timer(A.step, role), step and step.role == role and step.till)
    end
    return { outcome = 'gone' }
  elseif fate_of(step) == 'halted' then
    set_halted(step, true)
    move(step, 'parked', nil, {})
    return { outcome = 'gone' }
  elseif is_called_off(step) then
    return { outcome = 'gone' } -- a timer removes it
  elseif is_paused(role) then -- since it was taken
    enqueue(step)
    return { outcome = 'gone' }
  elseif step.attempts.crashes >= SUSPECT_AFTER and not claimant.alone then
    set_timer(step_timer(step.id, step.role), now() + SUSPECT_WAIT)
    return { outcome = 'suspect' }
  end

  if step.after and wait_for_replaced_runs(step) then
    return { outcome = 'locked' }
  elseif not start_step(step, claimant) then
    wait_for_lock(step, namespace_for(step, claimant))
    return { outcome = 'locked' }
  end
  return { outcome = 'begun' }
end

return transitions(function()
  local role = A.roles[1]
  if not A.untaken then
    return begin(role, A.claimant)
  end
  local is_taken, left = take_if_first(role), renew_offer(role)
  local reply = is_taken and begin(role, A.claimant) or { outcome = 'gone' }
  reply.offer = left
  return reply
end, function(reply)
  local step = reply.outcome == 'begun' and describe_step(reply, A.step, A.claimant)
  if step then
    local entry = step.running.ns and describe_head(reply, step.running.ns) or false
    return { cjson.encode(reply), 'entry', entry, 'input', redis.call('HGET', K.data, input_field(step.id)) }
  end
end)
