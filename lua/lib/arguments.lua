-- An effect keeps its arguments for as long as its step is `in_history`, or where a person had, or will have, a say.
--#include timers

local function needs_arguments(effect)
  return effect.in_history or effect.decided or effect.duplicate
end

local function forget_arguments(key, origin)
  local readable, effect = pcall(get, K.records, 'effect:' .. key)
  if readable and effect and effect.in_history and (effect.origin or {}).task_id == origin then
    effect.in_history = nil
    put(K.records, 'effect:' .. key, effect)
    if effect.state == 'done' and not needs_arguments(effect) then
      put(K.data, 'arguments:' .. key, false)
    end
  end
end

-- For an entry of a step's journal.
local function forget_call(entry)
  if entry.business then
    forget_later(entry.key)
  else
    forget_arguments(entry.key, A.task)
  end
end
