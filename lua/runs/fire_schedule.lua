-- Deals with one instant of a schedule: starts its run on the task A.task, or skips it while the last run is running.
-- That task's id was chosen to lie in the schedule's partition, so the run and the note of its instant land together.
-- A caller that comes after `latest`, having been paused, must look again for the latest instant.
-- keys: receipt schedules memory data work records due tasks runs counts changes ready lines attention labels
-- args: schedule version instant next latest run roles inherited? delay? retention? priority? group? history?
-- args: tags?
-- blobs: input
-- outcomes: started skipped passed untimely undeclared deleting
--#include new_work
--#include submit

local ABANDONED_AFTER = 60000

-- The index says, so the last run's own task is not needed, and may have been deleted.
local function is_running(started)
  local score = started and redis.call('ZSCORE', K.runs, started.run .. ':' .. started.task)
  return score and tonumber(score) < RUN_RANK.blocked
end

return new_work(function()
  local schedule = get(K.schedules, A.schedule)
  -- In a deploy, the record has the version that was declared last. It gives way once no worker keeps its instants.
  if not schedule or (schedule.version ~= A.version and schedule.next + ABANDONED_AFTER < now()) then
    return { outcome = 'undeclared' }
  elseif now() < A.instant or now() > A.latest then
    return { outcome = 'untimely' }
  elseif being_deleted() then
    return { outcome = 'deleting' }
  end

  if schedule.version == A.version and schedule.next < A.next then
    schedule.next = A.next
    put(K.schedules, A.schedule, schedule)
  end
  if A.instant <= schedule.last then
    return { outcome = 'passed' }
  end
  schedule.last = A.instant
  put(K.schedules, A.schedule, schedule)
  if is_running(schedule.started) then
    return { outcome = 'skipped' }
  end
  schedule.started = { instant = A.instant, task = A.task, run = A.run }
  if find_run(A.run) then -- the schedule was forgotten just after another worker had started it
    return { outcome = 'passed' }
  end
  start_run()
  return { outcome = 'started' }
end)
