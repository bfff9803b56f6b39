-- Starts the run that another task's outbox step submits. The proof of delivery is a key of its own, since this task
-- may expire before that step has landed. Once it has, the proof is kept only for the resend window; so a caller that
-- comes after `latest`, having been paused, may no longer be told from a first one.
-- keys: receipt delivery memory data work records due tasks runs counts changes ready lines lapses attention labels
-- args: run roles latest inherited? delay? retention? priority? group? history? tags?
-- blobs: input
-- outcomes: submitted duplicate late deleting
--#include transition
--#include submit
--#include lapses

local UNTIL_ITS_STEP_LANDS = 30 * 86400000 -- not for ever, since the sender's task may be deleted first

return transition(function()
  even_when_full()
  if redis.call('EXISTS', K.delivery) == 1 then
    return { outcome = 'duplicate' }
  elseif being_deleted() then
    return { outcome = 'deleting' }
  elseif now() > A.latest then
    return { outcome = 'late' }
  end
  later('SET', K.delivery, 1)
  lapse(K.delivery, UNTIL_ITS_STEP_LANDS)
  if find_run(A.run) then
    return { outcome = 'duplicate' }
  end
  start_run()
  return { outcome = 'submitted' }
end)
