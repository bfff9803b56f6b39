-- Keys that go after a time. They have no TTL, since a server that evicts would then take them early. A sorted set has
-- their names, less the partition's stem, and lua/store/lapse.lua removes them.
--#include changes

local function lapse_name(key)
  return key:match('}:(.*)$')
end

-- Without a time, it stays. With `at_least`, a later time stands.
local function lapse(key, after, at_least)
  if not after then
    later('ZREM', K.lapses, lapse_name(key))
  elseif at_least then
    later('ZADD', K.lapses, 'GT', now() + after, lapse_name(key))
  else
    later('ZADD', K.lapses, now() + after, lapse_name(key))
  end
end
