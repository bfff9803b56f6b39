-- How steps give up their lock, and go.
--#include remains
--#include requests
--#include unlanded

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

-- Whoever is to follow a step that was cut short may need its history: the step that has replaced it, or any, if it has
-- asked about others itself.
local function is_needed(step)
  if step.listed == 1 and find_run(step.run).successor and not step.replay.asked then
    list_as_unlanded(step)
  end
  return is_unlanded(step)
end

-- Returns whether its history is kept.
local function remove_step(step, has_landed)
  release_own_lock(step)
  leave_lane(step)
  if step.replay.request then
    withdraw_requests(step)
  end
  put(K.data, listing_field(step.run, step.listed), false)
  move(step, nil)
  if has_landed and not step.branch and (find_task().unlanded or {})[step.role] then
    strike_off_unlanded(step)
  end
  local is_kept = (not has_landed and is_needed(step)) or may_keep(step)
  if is_kept then
    keep_step(step, has_landed)
  else
    forget_values(step, may_have_errors(step))
  end
  clear_journal(step, is_kept)
  if find_run(step.run).successor then
    wake_successor(find_run(step.run))
  end
  return is_kept
end
