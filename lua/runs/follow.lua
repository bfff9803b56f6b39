-- Reads a run, and with `after` a page of its later events. From then on, changes to the run wake its readers.
-- Running it twice does no harm.
-- keys: data records
-- args: run after?
-- outcomes: run missing
-- reply: run events
--#include events
--#include page

local field = 'run:' .. A.run
local raw = redis.call('HGET', K.records, field)
local run = raw and decode_record(raw, field)
if not run then
  return { '{"outcome":"missing"}' }
elseif run.open and not run.watched then
  run.watched = true
  redis.call('HDEL', K.records, '') -- a write that takes no memory, so that a full server takes the next
  redis.call('HSET', K.records, field, cjson.encode(run))
end
local after = A.after and math.max(A.after, run.events_expired or 0)
local events = page_of(after and (run.events or 0) - after or 0, function(number)
  return redis.call('HGET', K.data, event_field(A.run, after + number)) or ''
end)
return { '{"outcome":"run","run":' .. raw .. '}', 'events', events }
