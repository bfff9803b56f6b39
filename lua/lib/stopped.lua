-- Whether a step may still act, as far as its run and the children that it is part of are concerned.
--#include changes

local function is_over(run)
  return run.stopped or (run.deadline and run.deadline <= now())
end

local function is_discarded(child)
  local branch = child and get(K.work, 'branch:' .. child)
  return child and (not branch or is_discarded(branch.within))
end

local function child_of(step)
  return step.branch and step.branch.child
end

-- An outbox step goes on whatever becomes of its run, since what it submits has landed.
local function is_called_off(step)
  return not step.outbox and (is_over(get(K.records, 'run:' .. step.run)) or is_discarded(child_of(step)))
end

-- A step whose run was replaced stays for as long as its lease does, if it may have started a tool.
local function is_finishing_tools(step, run)
  return run.successor and step.running and step.replay.journal and step.till > now()
end
