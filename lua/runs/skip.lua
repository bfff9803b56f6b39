-- For tests: if nothing in the task can go on, says how far `ahead` the run's first time is. Only the roles that are
-- `served` can do anything. With `by`, it moves all the run's times that much earlier. Its `effects` are the caller's.
-- keys: receipt memory work records due counts
-- args: run served by?
-- outcomes: idle busy skipped
-- reply: ahead effects wake
--#include transition
--#include run

local function is_busy(step)
  local can_start = A.served[step.role] and redis.call('HEXISTS', K.counts, step.role .. ':pause') == 0
  return step.running or (step.queued and can_start) or (step.paused and step.paused.lock)
end

-- Another run's step counts as busy too, since this run may be behind it in a lane.
local function records_of_run()
  local found, steps, waits, effects, busy = redis.call('HGETALL', K.work), {}, {}, {}, false
  for _, kind in ipairs({ 'step', 'wait', 'request' }) do
    for index = 1, #found, 2 do
      local record = found[index]:find(kind .. ':', 1, true) == 1 and get(K.work, found[index])
      busy = busy or (kind == 'step' and record and is_busy(record))
      if kind == 'step' and record and record.run == A.run then
        steps[record.id] = record
      elseif kind == 'wait' and record and steps[record.step] and record.state == 'open' and record.till then
        waits[#waits + 1] = record
      elseif kind == 'request' and record and steps[record.id] then
        effects[#effects + 1] = record.address
      end
    end
  end
  return steps, waits, effects, busy
end

local function move_earlier(record, name, timer)
  record[name] = record[name] - A.by
  set_timer(timer, record[name])
  if record[name] <= now() then
    name_to_wake(timer)
  end
end

local function skip(run, steps, waits)
  for _, wait in ipairs(waits) do
    local branch = wait.child and get(K.work, 'branch:' .. wait.child)
    if branch then
      move_earlier(wait, 'till', overdue_timer(wait.child))
      branch.till = branch.till - A.by
      put(K.work, 'branch:' .. wait.child, branch)
    else
      wait.till = wait.till - A.by
    end
    put(K.work, wait_field(wait.step, wait.number), wait)
  end
  for id, step in pairs(steps) do
    step.replay.revised = (step.replay.revised or 0) + 1 -- a worker may remember its waits' times
    if step.till and not step.running then
      move_earlier(step, 'till', step_timer(id, step.role))
    end
    put(K.work, step_field(id), step)
  end
  if run.deadline then
    run.deadline = run.deadline - A.by
    set_timer(run_timer(A.run), run.deadline)
    put(K.records, 'run:' .. A.run, run)
  end
end

return transition(function()
  local run, first = find_task() and find_run(A.run), math.huge
  local steps, waits, effects, busy = records_of_run()
  if run and (run.stopped or run.discard_from) or (busy and not A.by) then
    return { outcome = 'busy' }
  elseif not run then
    return { outcome = 'idle' }
  elseif A.by then
    skip(run, steps, waits)
    return { outcome = 'skipped' }
  end
  for _, step in pairs(steps) do
    if step.till and not (step.blocked and not step.blocked.rerun) then
      first = math.min(first, step.till)
    end
  end
  first = math.min(first, run.state ~= 'failed' and run.deadline or first)
  return { outcome = 'idle', ahead = first < math.huge and first - now() or nil, effects = effects[1] and effects }
end)
