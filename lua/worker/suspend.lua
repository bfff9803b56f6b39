-- Ends an attempt that did not land. The step's `state` becomes paused (it runs again after `delay`), parked, blocked
-- or dead. Its waits end `till` then at the latest; they may be only `for_children`. It has `heard` so many lines of
-- its log, and runs again if there are more. `cut_off` names an await that it did not wait for.
-- A blocked step is looked at again after `delay`: run again if `rerun`, else only if its `effect` was settled.
-- A `traceback` counts as a failure. With `fresh`, the step forgets its memos and pinned reads.
-- With `inherited`, its later attempts have that in place of what it was sent with.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: step claim roles state delay? error? effect? rerun? reconciling? journal? taken? pin_head? saw_items?
-- args: fresh? heard? till? for_children? cut_off? inherited? spent? untrusted? explained?
-- blobs: traceback?
-- outcomes: suspended lost
-- reply: wake
--#include transition
--#include claim
--#include bury
--#include again

return transition(function()
  even_when_full()
  local step = claimed_step()
  if not step then
    return { outcome = 'lost' }
  end
  local attempts = step.attempts
  attempts.error, attempts.suspensions = A.error or attempts.error, (attempts.suspensions or 0) + 1
  step.carry = A.inherited or step.carry
  note_progress(step)
  if A.fresh then
    start_afresh(step, 'memos')
  elseif A.state == 'paused' then
    step.replay.revised = (step.replay.revised or 0) + 1
  end
  if B.traceback then
    attempts.failures = attempts.failures + 1
    put(K.data, 'traceback:' .. step.id, B.traceback)
    note_failed_attempt(step, A.error)
  end
  if A.effect then
    add_request(step, A.effect)
  end
  if A.state == 'dead' then
    distrust_branch(step.branch and step.branch.id, A.untrusted) -- its error can quote what it has seen
    bury(step, A.error, A.spent)
    return { outcome = 'suspended' }
  end

  release_own_lock(step)
  if A.heard and (A.heard < (step.replay.ends or 0) or step.replay.spent) and A.state ~= 'paused' then
    enqueue(step)
  elseif A.state == 'parked' then
    -- Children that have yet to be resumed cannot speak for the run.
    local for_children = not find_run(step.run).discard_from and A.for_children or nil
    move(step, 'parked', A.till, { for_children = for_children, cut_off = A.cut_off })
    if A.cut_off then
      list_cause(change_run(step.run), step)
    end
  elseif A.state == 'blocked' then
    local till = A.delay and now() + A.delay
    move(step, 'blocked', A.till and math.min(A.till, A.rerun and till or A.till) or till,
      { effect = A.effect, rerun = A.rerun or (A.till and true), reconciling = A.reconciling,
        explained = A.explained })
    list_cause(change_run(step.run), step)
    set_followers(step, 'held')
  elseif A.delay then
    move(step, 'paused', now() + A.delay)
  else
    enqueue(step)
  end
  return { outcome = 'suspended' }
end)
