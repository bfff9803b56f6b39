-- Reads a page of a join's branches: for each, its record, its input, its last entry and its result.
-- keys: work data
-- args: first count
-- outcomes: branches
-- reply: branches
--#include call
--#include page

local branches = page_of(A.count, function(number)
  local id = A.first + number - 1
  local raw = redis.call('HGET', K.work, 'branch:' .. id)
  local field = raw and decode_record(raw, 'branch:' .. id).entry
  local input, entry = redis.call('HGET', K.data, 'input:' .. id), field and redis.call('HGET', K.data, field) or false
  return { raw, input, entry, redis.call('HGET', K.data, 'returned:' .. id) }
end)
return { '{"outcome":"branches"}', 'branches', branches }
