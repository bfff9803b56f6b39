-- Returns a permit. With `refund`, it started nothing, so its share of the rate goes back too.
-- The caller should resume the `next` waiter. If that has no steps, it calls again, and names it as `gone`.
-- With `turn`, that role keeps the first place at a shared limit, since it will be `back_in` so many milliseconds.
-- keys: receipt permits pace waiters passed
-- args: holder? refund? gone? turn? back_in?
-- outcomes: returned
-- reply: next
--#include transition
--#include resting
--#include turns

return transition(function()
  even_when_full()
  if A.holder then
    later('ZREM', K.permits, A.holder)
  end
  if A.refund and redis.call('EXISTS', K.pace) == 1 then
    later('DECRBY', K.pace, ('%d'):format(A.refund))
  end
  if A.turn then
    local turns = read_turns()
    table.insert(turns, 1, turn_for(A.back_in, true))
    store_turns(turns, 0)
  elseif A.gone then
    list(A.gone, {})
  end
  return { outcome = 'returned', next = next_waiter() }
end)
