-- Extends a running step's lease, and its lock with it. One whose run was replaced keeps them while its tools finish.
-- Running it twice does no harm.
-- keys: memory work records due
-- args: step claim lease
-- outcomes: renewed replaced lost
--#include claim

local step = held_step()
local run = step and get(K.records, 'run:' .. step.run)
local is_replaced = step and not step.outbox and is_finishing_tools(step, run)
if not (is_replaced or claimed_step()) then
  return { '{"outcome":"lost"}' }
end
redis.call('HDEL', K.work, '') -- a write that takes no memory, so that a full server takes the rest
step.till = now() + A.lease
put(K.work, 'step:' .. step.id, step)
set_timer(step_timer(step.id, step.role), step.till)
local name = step.running.ns
if name and holds_lock(name, A.claim) then
  local ns = namespace(name)
  ns.lock.till = step.till
  save_namespace(name, ns)
end
flush()
return { is_replaced and '{"outcome":"replaced"}' or '{"outcome":"renewed"}' }
