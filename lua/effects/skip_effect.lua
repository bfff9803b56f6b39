-- For tests: moves the time-out of an effect's request, or the time since which it is in doubt, `by` so much earlier,
-- if the task `origin` called it.
-- keys: receipt data records open attention lapses
-- args: origin by
-- outcomes: skipped
--#include transition
--#include effect

return transition(function()
  local effect = find_effect()
  if effect and (effect.origin or {}).task_id == A.origin then
    if effect.state == 'pending' and effect.request.till then
      effect.request.till = effect.request.till - A.by
    elseif effect.state == 'unknown' then
      effect.changed = effect.changed - A.by
    end
    save_effect(effect)
  end
  return { outcome = 'skipped' }
end)
