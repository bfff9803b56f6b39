-- Clears a page of what a step that has gone has left of its journal.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: step
-- outcomes: cleared more
-- reply: wake
--#include transition
--#include remains

return transition(function()
  even_when_full()
  local field = 'remains:' .. A.step
  local left = find_task() and get(K.work, field)
  if left and not clear_remains(A.step, left) then
    put(K.work, field, left)
    return { outcome = 'more' }
  end
  put(K.work, field, false)
  set_timer(remains_timer(A.step), nil)
  return { outcome = 'cleared' }
end)
