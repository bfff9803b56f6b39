-- Returns a permit. With `refund`, it started nothing, so its share of the rate goes back too.
-- The caller should resume the `next` waiter. If that has no steps, it calls again, and names it as `gone`.
-- keys: receipt permits pace waiters passed
-- args: holder? refund? gone?
-- outcomes: returned
-- reply: next
--#include transition
--#include resting

return transition(function()
  even_when_full()
  if A.holder then
    later('ZREM', K.permits, A.holder)
  end
  if A.refund and redis.call('EXISTS', K.pace) == 1 then
    later('DECRBY', K.pace, ('%d'):format(A.refund))
  end
  if A.gone then
    list(A.gone, {})
  end
  return { outcome = 'returned', next = next_waiter() }
end)
