-- Putting a queued step in a worker's hands. `terms` is {claim, lease, attempts, worker, writes?, alone?}.
--#include lifecycle

local function namespace_for(step, terms)
  return not step.outbox and terms.writes and terms.writes .. (step.branch and '/#' .. step.branch or '') or nil
end

-- Claims the step under a lease, with the lock on the namespace it writes. Returns false if that is locked.
local function start_step(step, terms)
  local name, till = namespace_for(step, terms), now() + terms.lease
  local ns = name and namespace(name)
  if ns and live(ns.lock) then
    return false
  elseif ns then
    take_lock(name, terms.claim, step.role, till)
  end
  step.claim, step.ns, step.wants, step.worker, step.attempts = terms.claim, name, nil, terms.worker, terms.attempts
  step.alone, step.start_hash = terms.alone, step.start_hash or (ns and ns.hash) or ''
  move(step, 'running', till)
  return true
end

-- Adds the step to a reply and returns it, if the claim still holds: a re-sent call may come too late.
local function describe_step(reply, id, terms)
  local task = find_task()
  local step = task and find_step(id)
  if step and step.claim == terms.claim and live(step) then
    reply.step, reply.incarnation, reply.drift = step, task.incarnation, task.drift and task.drift[step.role]
    return step
  end
end
