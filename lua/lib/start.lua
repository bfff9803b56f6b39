-- Putting a queued step in a worker's hands. The `claimant` is {claim, lease, attempts, worker, writes?, alone?,
-- history?}.
--#include step

local function namespace_for(step, claimant)
  if claimant.writes and not step.outbox then
    return claimant.writes .. (step.branch and '/#' .. step.branch.id or '')
  end
end

-- Claims the step under a lease, with the lock on the namespace it writes. Returns false if that is locked.
local function start_step(step, claimant)
  local name, till = namespace_for(step, claimant), now() + claimant.lease
  local ns = name and namespace(name)
  if ns and live(ns.lock) then
    return false
  elseif ns then
    take_lock(name, claimant.claim, step.role, till)
  end
  if step.halted then
    set_halted(step, nil)
  end
  local attempts, run = step.attempts, find_run(step.run)
  if claimant.history and claimant.history < (run.history or math.huge) then
    change_run(step.run).history = claimant.history
  end
  if not attempts.as_of or not step.replay.journal or step.replay.afresh then -- it has pinned nothing
    attempts.started = attempts.started or (attempts.as_of and math.floor(attempts.as_of / 1000))
    attempts.as_of = instant()
  end
  step.replay.history = step.replay.history or keeps_history(run) or nil
  attempts.worker, step.after = claimant.worker, nil
  step.replay.start_hash = step.replay.start_hash or (ns and ns.hash) or ''
  move(step, 'running', till,
    { claim = claimant.claim, ns = name, most_attempts = claimant.attempts, alone = claimant.alone })
  return true
end

-- Adds the step to a reply and returns it, if the claim still holds: a re-sent call may come too late.
local function describe_step(reply, id, claimant)
  local task = find_task()
  local step = task and find_step(id)
  if step and step.running and step.running.claim == claimant.claim and live(step) then
    reply.step, reply.incarnation, reply.drift = step, task.incarnation, task.drift and task.drift[step.role]
    local run = find_run(step.run)
    reply.priority, reply.group, reply.tags = run.priority, run.group, run.tags
    reply.new_effects = run.fork and run.fork.new_effects
    return step
  end
end
