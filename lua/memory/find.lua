-- Reads a namespace's entries by revision (a number) or by commit key (a string), stopping once the page is large.
-- `found` has a pair for each that was looked up: its revision, or 0 for none, and its entry.
-- keys: memory data
-- args: ns wanted
-- outcomes: found
-- reply: found
--#include namespace
--#include page

local latest = namespace(A.ns).rev
local found = page_of(#A.wanted, function(index)
  local rev = A.wanted[index]
  if type(rev) == 'string' then
    rev = tonumber(redis.call('HGET', K.data, 'key:' .. A.ns .. ' ' .. rev) or '') or 0
  end
  local entry = rev > 0 and redis.call('HGET', K.data, entry_field(A.ns, rev))
  return { (entry or rev <= latest) and rev or 0, entry }
end)
return { '{"outcome":"found"}', 'found', found }
