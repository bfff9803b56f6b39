-- Lists a worker as alive for `lease`, and forgets those that no longer are. Running it twice does no harm.
-- keys: workers
-- args: worker lease
-- outcomes: announced
--#include call

redis.call('ZREMRANGEBYSCORE', K.workers, 0, now()) -- first, so that a full server takes the rest: see transition.lua
redis.call('ZADD', K.workers, now() + A.lease, A.worker)
redis.call('PEXPIRE', K.workers, A.lease)
return { '{"outcome":"announced"}' }
