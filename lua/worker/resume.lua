-- Ends the rest of a group of the one role in `roles`, so that its lines have their turns again. With `after`, it only
-- sets the group's timer to do so that much later, unless the group has no steps here.
-- keys: receipt due counts ready lines
-- args: roles group after?
-- outcomes: resumed empty
--#include transition
--#include admission

local role = A.roles[1]

return transition(function()
  even_when_full()
  local timer, has_steps = rest_timer(role, A.group), next(steps_of_group(role, A.group))
  if has_steps and A.after then
    later('ZADD', K.due, 'XX', now() + A.after, timer)
  elseif redis.call('ZSCORE', K.due, timer) and end_rest(role, A.group) then
    renew_offer(role, true)
  end
  return { outcome = has_steps and 'resumed' or 'empty' }
end)
