-- Removes a `notice`. With `after`, it is due again so much later, as the notice `again`.
-- Running it twice does no harm.
-- keys: notices
-- args: notice again? after?
-- outcomes: ended
--#include call

if redis.call('ZREM', K.notices, A.notice) == 1 and A.after then
  redis.call('ZADD', K.notices, now() + A.after, A.again)
end
return { '{"outcome":"ended"}' }
