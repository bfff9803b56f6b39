-- Removes revisions `oldest` up to `first`, which becomes the oldest, and stores the sealed `note` that says so.
-- `floor` is the note that the caller found there.
-- keys: receipt memory data
-- args: ns incarnation oldest first floor
-- blobs: note
-- outcomes: pruned changed
--#include transition
--#include namespace

return transition(function()
  even_when_full()
  local task, floor = find_task(), redis.call('HGET', K.data, 'floor:' .. A.ns) or ''
  if not task or task.incarnation ~= A.incarnation or floor ~= A.floor or A.first > namespace(A.ns).rev then
    return { outcome = 'changed' }
  end
  for rev = A.oldest, A.first - 1 do
    put(K.data, entry_field(A.ns, rev), false)
    if rev % TIMES_IN_A_FIELD == 1 and rev > TIMES_IN_A_FIELD + 1 then -- the first and the last tell a fork enough
      put(K.data, 'times:' .. entry_field(A.ns, rev - 1), false)
    end
  end
  put(K.data, 'floor:' .. A.ns, B.note)
  return { outcome = 'pruned' }
end)
