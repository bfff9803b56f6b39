-- Starting the run A.run with its first step, for the one role in A.roles. Returns that step.
--#include new_step
--#include labels

local function start_run()
  local role = A.roles[1]
  local task = ensure_task()
  task.runs = (task.runs or 0) + 1
  touch(task, true)
  put(K.records, 'run:' .. A.run, {
    role = role, created = now(), budget = A.budget, deadline = A.deadline and now() + A.deadline,
    priority = A.priority, group = A.group, tags = A.tags, history = A.history,
    open = false, live = 0, blocked = 0, dead = 0, steps = 0, landed = 0, branches = 0, branches_ended = 0,
  })
  index_labels('ZADD', A.run, find_run(A.run))
  if A.deadline then
    set_timer(run_timer(A.run), now() + A.deadline)
  end
  put(K.counts, role, '1')
  local step = { role = role, run = A.run, carry = A.inherited }
  create_step(step, B.input, A.delay)
  return step
end
