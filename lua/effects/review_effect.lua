-- Looks at an open effect whose time has come, since its caller may have died or gone.
-- keys: receipt data records open attention lapses
-- args: address
-- outcomes: reviewed
--#include transition
--#include effect

return transition(function()
  even_when_full()
  local readable, effect = pcall(find_effect)
  if readable and effect then
    save_effect(effect)
  elseif readable then
    later('ZREM', K.open, A.address)
  else
    later('ZADD', K.open, 'XX', NO_TIME + now(), A.address) -- it stays listed, as damaged
  end
  return { outcome = 'reviewed' }
end)
