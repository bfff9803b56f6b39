-- A transition that takes on new work. A server that may evict any key could not keep its promises, so it refuses.
--#include transition

local VETTED_FOR = 100

local function if_evicting(last_vetted)
  if math.abs(now() - (last_vetted or 0)) > VETTED_FOR then
    local readable, memory = pcall(redis.call, 'INFO', 'memory')
    if readable and memory:find('maxmemory_policy:allkeys', 1, true) and memory:find('\nmaxmemory:[1-9]') then
      return '{"outcome":"evicting"}'
    end
    later('HSET', K.receipt, 'vetted', ('%d'):format(now()))
  end
end

local function new_work(decide, answer)
  return transition(decide, answer, if_evicting)
end
