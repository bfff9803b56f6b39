-- Reads a run's result, if the run is done. A failover can undo that between two calls.
-- keys: data records
-- args: run
-- outcomes: done not_done
-- reply: result
--#include changes

local run = get(K.records, 'run:' .. A.run)
if not (run and run.state == 'done') then
  return { '{"outcome":"not_done"}' }
end
return { '{"outcome":"done"}', 'result', redis.call('HGET', K.data, 'result:' .. A.run) }
