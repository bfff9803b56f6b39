-- Gives a run another budget.
-- keys: receipt records
-- args: run budget
-- outcomes: set
--#include transition

return transition(function()
  even_when_full()
  local run = get(K.records, 'run:' .. A.run)
  if run then
    run.budget = A.budget
    put(K.records, 'run:' .. A.run, run)
  end
  return { outcome = 'set' }
end)
