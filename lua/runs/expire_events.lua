-- Removes a page of the events of a run that ended long enough ago. Its timer stays due until they have all gone.
-- Running it twice does no harm.
-- keys: data records due
-- args: run
-- outcomes: expired
--#include events
--#include timers

redis.call('HDEL', K.data, '') -- a write that takes no memory, so that a full server takes the rest
local run = get(K.records, 'run:' .. A.run)
local due = run and run.state ~= 'running' and run.state ~= 'blocked'
  and math.max(run.changed, run.restored or 0) + run.events_kept or nil
if due and due <= now() then
  local first = (run.events_expired or 0) + 1
  run.events_expired = math.min(first + 999, run.events)
  for number = first, run.events_expired do
    put(K.data, event_field(A.run, number), false)
  end
  put(K.records, 'run:' .. A.run, run)
  due = run.events_expired < run.events and due
end
set_timer(events_timer(A.run), due)
flush()
return { '{"outcome":"expired"}' }
