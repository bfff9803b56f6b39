-- Reads a page of a run's unfinished steps, from its step number `first` on. `more` is where the next page starts.
-- keys: data work records
-- args: run first
-- outcomes: listed
-- reply: more steps
--#include run

local steps, ids, more = {}, listed_steps(A.run, find_run(A.run), A.first)
for _, id in ipairs(ids) do
  steps[#steps + 1] = redis.call('HGET', K.work, 'step:' .. id) or nil
end
return { cjson.encode({ outcome = 'listed', more = more }), 'steps', steps }
