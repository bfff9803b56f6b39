-- Reads a page of one step's events, from the one numbered `last` backwards.
-- keys: data
-- args: run last
-- outcomes: emitted
-- reply: events
--#include events
--#include page

local number = A.last
local events = page_of(A.last, function()
  local event = number and number > 0 and redis.call('HGET', K.data, event_field(A.run, number))
  number = event and tonumber(event:match('^%d+ (%d+)'))
  return event or nil -- after its first, or one that has expired
end)
return { '{"outcome":"emitted"}', 'events', events }
