-- In a fork, gives a step's effect the outcome of an equal one of the first run, if one of the `lists` has any.
-- `effect` has what is the new one's own. The reply names its `twin`: the key under which it was first run.
-- keys: receipt data records open lapses attention
-- args: effect lists
-- outcomes: looked
-- reply: twin
--#include transition
--#include effect
--#include precedents

return transition(function()
  even_when_full()
  local old = find_effect()
  if old and (STARTED[old.state] or old.args == A.effect.args) then
    return { outcome = 'looked', twin = old.twin }
  end
  local precedent = earlier_effect(A.lists)
  local twin = precedent and precedent.twin
  if twin then
    local effect = {}
    for name, value in pairs(precedent) do
      effect[name] = value
    end
    precedent.given, effect.given = true, nil
    put(K.data, 'precedent:' .. twin, precedent)
    for name, value in pairs(A.effect) do
      effect[name] = value
    end
    effect.of, effect.changed, effect.waiting = nil, now(), old and old.waiting or nil
    effect.attended = old and old.attended or nil
    put(K.data, RESULT, redis.call('HGET', K.data, 'precedent:result:' .. twin))
    put(K.data, ARGUMENTS, redis.call('HGET', K.data, 'precedent:arguments:' .. twin))
    save_effect(effect)
  end
  return { outcome = 'looked', twin = twin or nil }
end)
