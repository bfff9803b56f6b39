-- Begins a step that was taken: claims it under a lease, with the lock on the namespace it writes.
-- With `untaken` it first takes the message, which spares an idle worker a round trip.
-- keys: receipt memory data work records due runs counts
-- args: step, message, roles (its role), claim, lease, attempts, worker, writes?, alone?, untaken?
-- outcomes: begun | gone | locked | suspect | declined (the message is left for take.lua)
--#include transition
--#include start

-- A step that was running when two workers died may be the cause. It runs apart from other suspects, so that
-- further crashes are counted against the right step.
local SUSPECT_AFTER, SUSPECT_WAIT = 2, 500
local role = A.roles[1]

local function wait_for_lock(step, name)
  local ns = namespace(name)
  step.wants = name
  move(step, 'paused', ns.lock.till)
  ns.waiters = ns.waiters or {}
  for _, id in ipairs(ns.waiters) do
    if id == step.id then return end
  end
  table.insert(ns.waiters, step.id)
  save_namespace(name, ns)
end

-- Only a step that can begin is taken here, since this sets no timer to bring it back. Returns a refusal, or nothing.
local function take(step)
  local first = redis.call('XRANGE', QUEUE[role], '-', '+', 'COUNT', 1)[1]
  if not (first and first[1] == A.message) then
    return { outcome = 'gone' } -- another worker was quicker
  end
  local ready = step and step.crashes < SUSPECT_AFTER and not is_over(find_run(step.run))
  local found = ready and read_queue(QUEUE[role], 1)
  if not found or found.err then
    return { outcome = 'declined' }
  end
  later('XDEL', QUEUE[role], A.message)
end

return transition(function()
  local step = find_task() and find_step(A.step)
  local is_current = step and step.state == 'queued' and step.message == A.message
  local refusal = A.untaken and take(is_current and step)
  if refusal then
    return refusal
  elseif not is_current then
    if not (step and step.message == A.message) then
      later('XACK', QUEUE[role], GROUP, A.message)
    end
    if not (step and step.role == role and step.state == 'queued') then
      set_timer(step_timer(A.step, role), step and step.role == role and step.till)
    end
    return { outcome = 'gone' }
  elseif is_over(find_run(step.run)) then
    return { outcome = 'gone' } -- the run's timer removes it
  elseif step.crashes >= SUSPECT_AFTER and not A.alone then
    set_timer(step_timer(step.id, step.role), now() + SUSPECT_WAIT)
    return { outcome = 'suspect' }
  end

  if not start_step(step, A) then
    wait_for_lock(step, namespace_for(step, A))
    return { outcome = 'locked' }
  end
  return { outcome = 'begun' }
end, function(reply)
  if reply.outcome == 'begun' then
    local step = describe_step(reply, A.step, A)
    if not step then
      return { '{"outcome":"gone"}' }
    end
    local entry = step.ns and describe_head(reply, step.ns) or false
    return { cjson.encode(reply), entry, redis.call('HGET', K.data, 'input:' .. step.id) }
  end
end)
