-- Extends a running effect's lease. Running it twice does no harm.
-- keys: records lapses
-- args: owner lease
-- outcomes: renewed lost
--#include effect

local effect = find_effect()
if not (effect and effect.state == 'running' and effect.owner == A.owner) then
  return { '{"outcome":"lost"}' }
end
redis.call('HDEL', K.records, '') -- a write that takes no memory, so that a full server takes the rest
effect.till = now() + A.lease
redis.call('HSET', K.records, EFFECT, cjson.encode(effect))
return { '{"outcome":"renewed"}' }
