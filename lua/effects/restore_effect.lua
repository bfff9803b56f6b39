-- Stores an exported effect under its business key, unless one is there or its time is up. `effect` is its record.
-- keys: receipt data records open lapses attention
-- blobs: effect arguments? result? decision?
-- outcomes: restored unchanged
--#include new_work
--#include effect

return new_work(function()
  local effect = cjson.decode(B.effect)
  local left = effect.keep and CLOSED[effect.state] and effect.changed + effect.keep - now()
  local old = find_effect()
  if old and old.owner == effect.owner and effect.in_history and not (old.erasure or old.in_history) then
    old.in_history = true -- it has outlived its task, and had forgotten its arguments
    put(K.records, EFFECT, old)
    put(K.data, ARGUMENTS, B.arguments)
  end
  if old or (left and left <= 0) then
    return { outcome = 'unchanged' }
  end
  put(K.data, ARGUMENTS, B.arguments)
  put(K.data, RESULT, B.result)
  put(K.data, 'decision:' .. A.key, B.decision)
  effect.attended = nil
  save_effect(effect)
  if left and not effect.duplicate then
    lapse(K.records, left)
  end
  return { outcome = 'restored' }
end)
