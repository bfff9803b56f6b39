-- Notes that a done effect is about to be copied to the key `copy`, under the name `tool`, so that an erasure finds
-- the copy. Replies with what there now is to copy.
-- keys: receipt data records open lapses attention
-- args: copy tool
-- outcomes: noted not_done
-- reply: effect now result
--#include transition
--#include effect

return transition(function()
  even_when_full()
  local effect = find_effect()
  if not (effect and effect.state == 'done') or effect.error then
    return { outcome = 'not_done' }
  end
  effect.copies = effect.copies or {}
  effect.copies[A.copy] = A.tool
  save_effect(effect) -- which also makes it last as long as the copy
  return { outcome = 'noted' }
end, answer_with_effect)
