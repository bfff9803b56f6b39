-- For a step that starts afresh, from entry `first` on: forgets a page of its memos, and marks its waits as stale.
-- If it is to forget "all", so go its caught exceptions, and nothing binds it to its earlier path.
-- Running it twice does no harm.
-- keys: memory data work records
-- args: step claim first
-- outcomes: forgotten more lost
-- reply: next
--#include claim

local step = claimed_step()
if not step then
  return { '{"outcome":"lost"}' }
end
redis.call('HDEL', K.work, '') -- a write that takes no memory, so that a full server takes the rest
local count = step.replay.afresh and step.replay.journal or 0
local last = math.min(A.first + 199, count)
for number = A.first, last do
  local entry = forget_memo(step.id, number)
  if entry then
    entry.stale = entry.wait and true
    if step.replay.afresh == 'all' then
      local was_cancelled = entry.cancelled
      entry.cancelled = entry.wait and entry.cancelled -- a race that a wait has lost stays lost
      entry.ended = (entry.wait or not (entry.memo or entry.failure or was_cancelled)) and entry.ended or nil
      entry.loose, entry.failure = true, nil
    end
    put(K.data, numbered_field('journal', step.id, number), entry)
  end
end
step.replay.afresh = last < count and step.replay.afresh or nil
put(K.work, step_field(step.id), step)
flush()
return { cjson.encode(last < count and { outcome = 'more', next = last + 1 } or { outcome = 'forgotten' }) }
