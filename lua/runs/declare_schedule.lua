-- Records the schedule named A.task as a worker declares it. A new `version` makes up no instant before `since`.
-- The reply's `after` is the time up to which instants need no run.
-- keys: receipt schedules
-- args: version since next definition
-- outcomes: declared
-- reply: after
--#include transition

return transition(function()
  even_when_full() -- or a worker that started on a full server could not know which instants it has to make up
  local schedule = get(K.schedules, A.task) or { last = 0 }
  if schedule.version ~= A.version then
    schedule.version, schedule.since, schedule.next, schedule.definition = A.version, A.since, A.next, A.definition
    put(K.schedules, A.task, schedule)
  end
  return { outcome = 'declared', after = math.max(schedule.since, schedule.last) }
end)
