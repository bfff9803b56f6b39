-- How steps give up their lock, and go.
--#include remains
--#include requests

local function release_lock(name, holder)
  local ns = name and namespace(name)
  if not (ns and ns.lock and ns.lock.holder == holder) then
    return
  end
  for _, id in ipairs(ns.waiters or {}) do
    local waiter = find_step(id)
    if waiter and waiter.paused and waiter.paused.lock == name then
      enqueue(waiter)
    end
  end
  ns.lock, ns.waiters = nil, nil
  -- A branch that wrote nothing leaves no namespace behind.
  save_namespace(name, (ns.rev > 0 or not name:find('#', 1, true)) and ns)
end

local function release_own_lock(step)
  if step.running then
    release_lock(step.running.ns, step.running.claim)
  end
end

-- The first step of a run that replaced this one waits until this one has no steps left.
local function wake_successor(run)
  local step = run.live + run.blocked == 0 and find_step(run.successor)
  if step and step.after and step.state == 'paused' then
    enqueue(step)
  end
end

local function remove_step(step)
  release_own_lock(step)
  leave_lane(step)
  if step.replay.request then
    withdraw_requests(step)
  end
  put(K.data, listing_field(step.run, step.listed), false)
  if step.attempts.error then
    put(K.data, 'traceback:' .. step.id, false)
  end
  -- A branch's first input is kept for its join.
  if not (step.branch and step.branch.id == step.id and get(K.work, 'branch:' .. step.id)) then
    put(K.data, input_field(step.id), false)
  end
  move(step, nil)
  clear_journal(step)
  if find_run(step.run).successor then
    wake_successor(find_run(step.run))
  end
end
