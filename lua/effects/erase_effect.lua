-- Erases an effect's arguments and result, now or when it closes; with `origin`, only if that task ran it.
-- If it has copies, the reply holds its record, for the caller to erase them next.
-- keys: receipt data records open lapses attention
-- args: origin?
-- outcomes: erased unchanged
-- reply: effect
--#include transition
--#include effect

return transition(function()
  even_when_full()
  local effect = find_effect()
  if not effect or (A.origin and (effect.origin or {}).task_id ~= A.origin) then
    return { outcome = 'unchanged' }
  elseif not effect.erasure then
    effect.erasure = 'due'
    save_effect(effect)
  end
  return { outcome = 'erased', effect = effect.copies and effect }
end)
