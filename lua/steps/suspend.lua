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
  step.error, step.suspensions = A.error or step.error, (step.suspensions or 0) + 1
  step.carry = A.inherited or step.carry
  write_journal(step)
  if A.fresh then
    clear_journal(step, true)
  end
  if B.traceback then
    step.failures = step.failures + 1
    put(K.data, 'traceback:' .. step.id, B.traceback)
  end
  if A.effect then
    add_request(step, A.effect)
  end
  if A.state == 'dead' then
    step.died_of = A.died_of
    bury(step, A.error)
    return { outcome = 'suspended' }
  end

  release_lock(step.ns, step.claim)
  if step.stirred and A.state ~= 'paused' then
    enqueue(step)
  elseif A.state == 'parked' then
    step.for_children = A.for_children
    move(step, 'parked', A.till)
  elseif A.state == 'blocked' then
    local till = A.delay and now() + A.delay
    step.effect, step.rerun, step.reconciling = A.effect, A.rerun or (A.till and true), A.reconciling
    move(step, 'blocked', A.till and math.min(A.till, A.rerun and till or A.till) or till)
    list_cause(change_run(step.run), step)
    set_followers(step, 'held')
  elseif A.delay then
    move(step, 'paused', now() + A.delay)
  else
    enqueue(step)
  end
  return { outcome = 'suspended' }
end)
