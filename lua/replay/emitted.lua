-- Reads a page of the events of one `owner` in a step, backwards: from the one numbered `last`, or else from its last
-- one, to the first that is not above `known`. The reply has the number that it started from.
-- keys: memory data work
-- args: step claim run owner last? known?
-- outcomes: emitted lost
-- reply: events last
--#include claim
--#include events
--#include page

if not held_step() then
  return { '{"outcome":"lost"}' }
end
local last = A.last or tonumber(redis.call('HGET', K.data, numbered_field('said', A.step, A.owner)) or 0)
local number = last
local events = page_of(last, function()
  local event = number and number > 0 and redis.call('HGET', K.data, event_field(A.run, number))
  number = event and number > (A.known or 0) and tonumber(event:match('^%S+ (%d+)'))
  return event or nil -- after its first, or one that has expired
end)
return { cjson.encode({ outcome = 'emitted', last = last }), 'events', events }
