-- The history of the task `origin` no longer needs the arguments of this effect under a business key.
-- keys: receipt data records
-- args: origin
-- outcomes: forgotten
--#include transition
--#include arguments

return transition(function()
  even_when_full()
  forget_arguments(A.key, A.origin)
  return { outcome = 'forgotten' }
end)
