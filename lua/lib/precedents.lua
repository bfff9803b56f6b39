-- In a fork: what the first run did and was given. Each list names equal effects, or signals of one name, in order.
-- See memfence_redis/_runs/precedents.py.
--#include changes

-- The next item of the first of these lists that there is, whether it is new, and which list that is. Past the end,
-- it is the last again.
local function next_precedent(names)
  for index, name in ipairs(names) do
    local list = get(K.data, 'precedents:' .. name)
    if list then
      local is_new = list.taken < list.count
      list.taken = math.min(list.taken + 1, list.count)
      put(K.data, 'precedents:' .. name, list)
      return redis.call('HGET', K.data, ('precedents:%s:%d'):format(name, list.taken)), is_new, index
    end
  end
end

-- Each is given once, whichever list leads to it.
local function earlier_signal(names)
  while true do
    local field, is_new = next_precedent(names)
    local signal = is_new and fields_of(T.changed, K.data)[field] == nil and redis.call('HGET', K.data, field)
    if signal then
      put(K.data, field, false)
    end
    if signal or not is_new then
      return signal
    end
  end
end

-- The first half of the lists are the step's own. In the others, it passes over what any step has been given.
local function earlier_effect(names)
  while true do
    local twin, is_new, index = next_precedent(names)
    local effect = twin and get(K.data, 'precedent:' .. twin)
    if not (is_new and effect.given and index > #names / 2) then
      return effect
    end
  end
end
