-- Ends an attempt that did not land. The step's `state` becomes paused (it runs again after `delay`), parked, blocked
-- or dead. Its waits end `till` then at the latest; they may be only `for_children`. A dead one `died_of` those waits.
-- A blocked step is looked at again after `delay`: run again if `rerun`, else only if its `effect` was settled.
-- A `traceback` counts as a failure. With `fresh`, the step forgets its memos and pinned reads.
-- With `inherited`, its later attempts have that in place of what it was sent with.
-- keys: receipt memory data work records due runs counts changes ready lines
-- args: step claim roles state delay? error? effect? rerun? reconciling? journal? fresh?
-- args: till? for_children? died_of? inherited?
-- blobs: traceback?
-- outcomes: suspended lost
-- reply: wake
--#include transition
--#include claim
--#include join

return transition(function()
  even_when_full()
  local step = claimed_step()
  if not step then
    return { outcome = 'lost' }
  end
  local attempts = step.attempts
  attempts.error, attempts.suspensions = A.error or attempts.error, (attempts.suspensions or 0) + 1
  step.carry = A.inherited or step.carry
  write_journal(step)
  if A.fresh then
    clear_journal(step, true)
  end
  if B.traceback then
    attempts.failures = attempts.failures + 1
    put(K.data, 'traceback:' .. step.id, B.traceback)
  end
  if A.effect then
    add_request(step, A.effect)
  end
  if A.state == 'dead' then
    bury(step, A.error, A.died_of)
    return { outcome = 'suspended' }
  end

  release_own_lock(step)
  if step.running.wait_ended and A.state ~= 'paused' then
    enqueue(step)
  elseif A.state == 'parked' then
    move(step, 'parked', A.till, { for_children = A.for_children })
  elseif A.state == 'blocked' then
    local till = A.delay and now() + A.delay
    move(step, 'blocked', A.till and math.min(A.till, A.rerun and till or A.till) or till,
      { effect = A.effect, rerun = A.rerun or (A.till and true), reconciling = A.reconciling })
    list_cause(change_run(step.run), step)
    set_followers(step, 'held')
  elseif A.delay then
    move(step, 'paused', now() + A.delay)
  else
    enqueue(step)
  end
  return { outcome = 'suspended' }
end)
