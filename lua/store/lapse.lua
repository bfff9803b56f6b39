-- Removes those of the keys `beside` whose time is up, and a page of the old receipts. The reply has the next that are
-- `due`. Running it twice does no harm.
-- keys: receipt lapses
-- args: beside cursor
-- outcomes: removed
-- reply: due cursor
--#include transition

for index, name in ipairs(A.beside) do
  if tonumber(redis.call('ZSCORE', K.lapses, name) or now() + 1) <= now() then
    redis.call('UNLINK', KEYS[#KEYS - #A.beside + index])
    redis.call('ZREM', K.lapses, name)
  end
end
local page = redis.call('HSCAN', K.receipt, A.cursor, 'COUNT', 200)
remove_old_receipts(page[2])
local due = redis.call('ZRANGE', K.lapses, '-inf', now(), 'BYSCORE', 'LIMIT', 0, 100)
return { cjson.encode({ outcome = 'removed', cursor = tostring(page[1]), due = due[1] and due }) }
