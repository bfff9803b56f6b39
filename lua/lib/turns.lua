-- The roles that wait for a shared limit, in the order of their first refusals. One that stops asking goes.
-- A role that got its permit and was refused by another limit `stands_by`: a permit is kept for it, but no start.
-- Otherwise it could go on only when all its limits were free by chance.
--#include changes

local ASKS_WITHIN = 250 -- ms, for a role that has steps and a worker with room

-- Those of the other roles, and the place that A.turn has among them or would get.
local function read_turns()
  local turns, place = {}, nil
  for _, turn in ipairs(cjson.decode(redis.call('GET', K.passed) or '[]')) do
    if turn.role == A.turn then
      place = #turns + 1
    elseif turn.till > now() then
      turns[#turns + 1] = turn
    end
  end
  return turns, place or #turns + 1
end

local function turn_for(back_in, stands_by)
  return { role = A.turn, till = now() + back_in + ASKS_WITHIN, stands_by = stands_by }
end

-- They last for `spare` milliseconds more than the longest, for a role that comes late.
local function store_turns(turns, spare)
  local till = now() + ASKS_WITHIN
  for _, turn in ipairs(turns) do
    till = math.max(till, turn.till)
  end
  later('SET', K.passed, turns[1] and cjson.encode(turns) or '[]', 'PX', ('%d'):format(till - now() + spare))
end
