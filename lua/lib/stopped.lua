-- Whether a step may still act, as far as its run and the children that it is part of are concerned.
--#include changes
--#include fields

local function is_over(run)
  return run.stopped or (run.deadline and run.deadline <= now())
end

local function child_of(step)
  return step.branch and step.branch.child
end

-- A child lives inside its call, and inside each call that its parent is part of. Its fate is false while it may act.
--
--   halted     its parent has stopped waiting, but may yet ask for it again
--   overdue    its time is up, and a timer is about to discard it
--   discarded  the call has ended
local function fate_by_calls(id)
  T.fates = T.fates or {}
  if T.fates[id] == nil then
    local branch = get(K.work, 'branch:' .. id)
    local parent = branch and get(K.work, step_field(branch.parent))
    local wait = parent and get(K.work, wait_field(parent.id, branch.wait))
    T.fates[id] = ((not wait or wait.state == 'done') and 'discarded')
      or (branch.within and fate_by_calls(branch.within))
      or ((parent.dead or wait.state ~= 'open' or wait.round ~= parent.replay.round) and 'halted')
      or (wait.till and wait.till <= now() and 'overdue') or false
  end
  return T.fates[id]
end

-- The calls are looked at only if one may have ended early, so that a child costs the same at any depth.
local function fate_of(step)
  local id = not step.outbox and child_of(step)
  local branch = id and get(K.work, 'branch:' .. id)
  local is_plain = branch and not (get(K.records, 'run:' .. step.run).severed or (branch.till and branch.till <= now()))
  return id and not is_plain and fate_by_calls(id)
end

-- An outbox step goes on whatever becomes of its run, since what it submits has landed.
local function is_called_off(step)
  return not step.outbox and (is_over(get(K.records, 'run:' .. step.run)) or fate_of(step))
end

-- A step whose run was replaced stays for as long as its lease does, if it may have started a tool.
local function is_finishing_tools(step, run)
  return run.successor and step.running and step.replay.journal and step.till > now()
end
