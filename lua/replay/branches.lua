-- Reads a page of a join's branches: for each, its record, its input, its last entry and its result.
-- keys: memory work data
-- args: step claim first count
-- outcomes: branches lost
-- reply: branches
--#include claim
--#include page

if not held_step() then
  return { '{"outcome":"lost"}' }
end
local branches = page_of(A.count, function(number)
  local id = A.first + number - 1
  local raw = redis.call('HGET', K.work, 'branch:' .. id)
  local field = raw and decode_record(raw, 'branch:' .. id).entry
  local input, entry = redis.call('HGET', K.data, 'input:' .. id), field and redis.call('HGET', K.data, field) or false
  return { raw, input, entry, redis.call('HGET', K.data, 'returned:' .. id) }
end)
return { '{"outcome":"branches"}', 'branches', branches }
