-- Takes back what a step that has gone asked of an effect, so that nobody is asked about what will never run, and
-- nobody else runs it on that step's approval. A `late` request may have come after its task's erasure, so it
-- leaves no arguments. A tool that had acted under a business key, and was waiting, is in doubt.
-- keys: receipt data records open lapses attention
-- args: waiter late?
-- outcomes: withdrawn unchanged
-- reply: released
--#include transition
--#include effect

return transition(function()
  even_when_full()
  local effect = find_effect()
  local had_conflict = effect and remove_waiter(effect)
  if effect and asker_of(effect) == A.waiter and (effect.state == 'pending' or effect.state == 'approved') then
    effect.error = 'the step that asked for it has ended'
    if A.late then
      put(K.data, ARGUMENTS, false)
    end
    local reply = set_state(effect, 'failed', 'withdrawn')
    if effect.key and effect.request.holds == 'acted' then
      effect.error = 'it had begun to act when its step ended'
      set_state(effect, 'unknown')
    end
    return reply
  elseif had_conflict then
    save_effect(effect)
    return { outcome = 'withdrawn' }
  end
  return { outcome = 'unchanged' }
end)
