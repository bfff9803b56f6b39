-- Makes the consumer `group` in which the workers of these roles wait for offers. Running it twice does no harm.
-- keys: counts ready
-- args: group served
-- outcomes: watching
--#include call

redis.call('HDEL', K.counts, '') -- a write that takes no memory, so that a full server takes the rest
redis.pcall('XGROUP', 'CREATE', K.ready, A.group, '0', 'MKSTREAM')
-- This fails unless the group is there now. On fakeredis, the text of the error above may be an earlier one's.
redis.call('XPENDING', K.ready, A.group)
for _, role in ipairs(A.served) do
  redis.call('HSET', K.counts, role, '1')
end
return { '{"outcome":"watching"}' }
