-- Writes `fields` of a task, or of an effect under a business key, if its `expected` fields are still as the caller
-- read them. Each is a hash and a field. `values` has the expected values and then the new ones, of which an empty one
-- removes its field. Counts rise only along with a change to an expected field, so running it twice does no harm.
-- keys: memory data work records counts
-- args: expected fields tallies
-- blobs: values...
-- outcomes: written changed
--#include call

local HASHES = { memory = K.memory, data = K.data, work = K.work, records = K.records }

for index, place in ipairs(A.expected) do
  if redis.call('HGET', HASHES[place[1]], place[2]) ~= B.values(index - 1) then
    return { '{"outcome":"changed"}' }
  end
end
redis.call('HDEL', K.counts, '') -- a write that takes no memory, so that a full server takes the rest
for index, place in ipairs(A.fields) do
  local value = B.values(#A.expected + index - 1)
  if value == '' then
    redis.call('HDEL', HASHES[place[1]], place[2])
  else
    redis.call('HSET', HASHES[place[1]], place[2], value)
  end
end
for _, field in ipairs(A.tallies) do
  redis.call('HINCRBY', K.counts, field, 1)
end
return { '{"outcome":"written"}' }
