-- Adds a step's events to its run. An attempt counts its own from 0, and these start at `first`. Those that are
-- already stored are skipped, so running it twice does no harm.
-- keys: memory data work records due changes
-- args: step claim first count most events_kept
-- blobs: events...
-- outcomes: emitted full lost
--#include claim
--#include events

local EVEN_WHEN_FULL = 262144 -- the bytes of a step's events that a full server takes, so that the step can end

-- Tells each call that the step is part of where its events start. Returns their children's ids, for its first event.
local function lineage(id, first_event)
  local ids = { '' }
  while id do
    local branch = get(K.work, 'branch:' .. id)
    local wait = get(K.work, wait_field(branch.parent, branch.wait))
    if not wait.spoke then
      wait.spoke = first_event
      put(K.work, wait_field(wait.step, wait.number), wait)
    end
    ids[#ids + 1], id = id, branch.within
  end
  return table.concat(ids, '/')
end

local step = claimed_step()
if not step then
  return { '{"outcome":"lost"}' }
end
local replay, stored = step.replay, step.running.emitted or 0
local run, last = get(K.records, 'run:' .. step.run), A.first + A.count
if (run.events or 0) - (run.events_expired or 0) + last - stored > A.most then
  return { '{"outcome":"full"}' }
end
local said = { ['0'] = replay.event or 0 } -- by owner, its last event
local speaker = ('%d'):format(step.id)
for number = math.max(stored, A.first), last - 1 do
  local text = B.events(number - A.first)
  local owner = text:match('^%a+ (%d+)')
  local previous = said[owner] or redis.call('HGET', K.data, numbered_field('said', step.id, owner)) or 0
  local named = replay.spoke and speaker or speaker .. lineage(child_of(step), (run.events or 0) + 1)
  said[owner], replay.spoke = add_event(step.run, run, text, named, previous), (replay.spoke or 0) + #text
end
replay.event, said['0'] = said['0'] > 0 and said['0'] or nil, nil
for owner, number in pairs(said) do
  put(K.data, numbered_field('said', step.id, owner), ('%d'):format(number))
end
step.running.emitted, run.events_kept = math.max(stored, last), A.events_kept
put(K.work, step_field(step.id), step)
put(K.records, 'run:' .. step.run, run) -- whose state no event changes
if run.watched then
  tell_readers(step.run)
end
if (replay.spoke or 0) <= EVEN_WHEN_FULL then
  redis.call('HDEL', K.work, '') -- a write that takes no memory, so that a full server takes the rest
else
  redis.call('HSETNX', K.work, step_field(step.id), '') -- one that could, so that a full server refuses
end
flush()
return { '{"outcome":"emitted"}' }
