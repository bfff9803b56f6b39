-- Adds a step's events to its run. An attempt counts its own from 0, and these start at `first`. Those that are
-- already stored are skipped, so running it twice does no harm.
-- keys: memory data work records due runs changes
-- args: step claim first count most events_kept
-- blobs: events...
-- outcomes: emitted full lost
--#include claim
--#include run

local step = claimed_step()
if not step then
  return { '{"outcome":"lost"}' }
end
local stored = step.running.emitted or 0
local run, last = change_run(step.run), A.first + A.count
if (run.events or 0) - (run.events_expired or 0) + last - stored > A.most then
  return { '{"outcome":"full"}' }
end
redis.call('HDEL', K.work, '') -- a write that takes no memory, so that a full server takes the rest
for number = stored, last - 1 do
  step.replay.event = add_event(step.run, run, B.events(number - A.first), step.id, step.replay.event)
end
step.running.emitted, run.events_kept = math.max(stored, last), A.events_kept
put(K.work, 'step:' .. step.id, step)
flush()
return { '{"outcome":"emitted"}' }
