-- How steps come to be.
--#include step

local function next_id()
  local task = find_task()
  task.steps = task.steps + 1
  save_task(task)
  return task.steps
end

-- `step` brings its role, run and the like; its input is stored apart, so that records stay small.
local function create_step(step, input, delay)
  local run = change_run(step.run)
  step.id, step.created = step.id or next_id(), now()
  step.attempts, step.replay = { failures = 0, crashes = 0 }, {}
  run.steps = run.steps + 1
  step.listed = run.steps
  put(K.data, listing_field(step.run, step.listed), ('%d'):format(step.id))
  put(K.data, input_field(step.id), input)
  if delay then
    move(step, 'delayed', now() + delay)
  else
    enter_lane(step)
  end
end
