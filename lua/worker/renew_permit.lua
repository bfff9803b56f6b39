-- Extends a permit that is still live. Running it twice does no harm.
-- keys: permits lapses
-- args: holder lease
-- outcomes: renewed lost
--#include lapses

if tonumber(redis.call('ZSCORE', K.permits, A.holder) or 0) <= now() then
  return { '{"outcome":"lost"}' }
end
redis.call('ZREM', K.permits, '') -- a write that takes no memory, so that a full server takes the rest
redis.call('ZADD', K.permits, now() + A.lease, A.holder)
redis.call('ZADD', K.lapses, 'XX', 'GT', now() + A.lease, lapse_name(K.permits))
return { '{"outcome":"renewed"}' }
