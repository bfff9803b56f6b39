-- Asks whether a step's `call`, which matches none of its earlier ones, is this effect in another form. A person
-- rules that it is the same or a new one; until then it is disputed. An effect in doubt has to be settled first.
-- keys: receipt data records open lapses attention
-- args: waiter incarnation call
-- outcomes: same new disputed running unknown not_started
-- reply: effect now result
--#include transition
--#include effect

return transition(function()
  even_when_full()
  local effect = find_effect()
  if not (effect and STARTED[effect.state]) then
    return { outcome = 'not_started' }
  elseif effect.state == 'running' then
    return { outcome = 'running' }
  elseif effect.state == 'done' then
    local waiter = find_waiter(effect)
    if waiter.distinct and waiter.distinct[A.call] then
      return { outcome = 'new' }
    elseif waiter.admitted then
      return { outcome = 'same' }
    end
  end
  add_waiter(effect, effect.state == 'done' and { call = A.call })
  save_effect(effect)
  return { outcome = effect.state == 'done' and 'disputed' or 'unknown' }
end, answer_with_effect)
