-- A run's reason. Its steps that wait for a person, wait for a reconciler, are dead or had an await cut off stand in a
-- list each, a field a step. One that has moved on is dropped when it comes to the front.
--#include fields
--#include changes

local function cause_of(step)
  if step.halted then
    return nil
  elseif step.blocked then
    return step.blocked.reconciling and 'reconciler' or 'person'
  elseif step.parked then
    return step.parked.cut_off and 'cut'
  end
  return step.dead and not step.dead.tolerated and 'dead'
end

local function cause_field(run_id, cause, number)
  return 'cause:' .. run_id .. ':' .. cause .. ':' .. number
end

local function list_cause(run, step)
  local cause = cause_of(step)
  run.causes, step.causes = run.causes or {}, step.causes or {}
  local list = run.causes[cause] or { first = 1, last = 0 }
  if (step.causes[cause] or 0) < list.first then
    list.last = list.last + 1
    run.causes[cause], step.causes[cause] = list, list.last
    put(K.data, cause_field(step.run, cause, list.last), { step = step.id })
  end
end

-- The oldest step that still has this cause.
local function first_with(run_id, run, cause)
  local list = run.causes[cause]
  while list and list.first <= list.last do
    local field = cause_field(run_id, cause, list.first)
    local listed = get(K.data, field)
    local step = listed and get(K.work, step_field(listed.step))
    if step and cause_of(step) == cause then
      return step
    end
    put(K.data, field, false)
    list.first = list.first + 1
  end
end

local function settle_causes(run_id, run)
  local person, reconciler = first_with(run_id, run, 'person'), first_with(run_id, run, 'reconciler')
  local dead, cut = first_with(run_id, run, 'dead'), first_with(run_id, run, 'cut')
  run.cut_off = cut and cut.parked.cut_off
  local blocker = person or reconciler
  run.waiting, run.reconciling = blocker and blocker.attempts.error, not person and reconciler and true or nil
  if dead and not run.stopped then
    run.error = dead.attempts.error
  end
end
