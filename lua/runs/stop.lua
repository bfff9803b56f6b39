-- Stops a run, so that none of its steps can act, then removes them a page a call. Without `cancel` it stops only a
-- run that is past its deadline. Its outbox steps stay, since what they submit has landed. So do, for now,
-- those that are finishing their tools before the run's successor starts.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: run cursor roles cancel? expect?
-- outcomes: stopped more unchanged stale
-- reply: cursor need first wake
--#include transition
--#include join

local RECHECK = 5000

return transition(function()
  even_when_full()
  local run = find_task() and find_run(A.run)
  local reply = { outcome = 'more' }
  if run and A.expect and A.expect ~= version_of_run(run) then
    return { outcome = 'stale' }
  end
  -- A run that has failed by itself keeps its dead letters past its deadline.
  if run and not run.stopped and run.state ~= 'done' and (A.cancel or (is_over(run) and run.state ~= 'failed')) then
    stop_run(A.run, A.cancel and 'cancelled' or 'failed', A.cancel and 'it was cancelled' or 'it passed its deadline')
    reply.first = true
  elseif not (run and (run.stopped or A.cancel)) then -- a run that is done may still have dead branches
    set_timer(run_timer(A.run), run and not is_over(run) and run.deadline)
    return { outcome = 'unchanged' }
  end

  local ids, more = listed_steps(A.run, run, math.max(tonumber(A.cursor), 1))
  reply.cursor = more or 0
  for _, id in ipairs(ids) do
    local step = find_step(id)
    if step and step.outbox then
      remove_joins_above(step) -- or its landing would fire one, and start a step that nothing runs or removes
    elseif step then
      reply.first = reply.first or not run.stopped or nil
      if is_finishing_tools(step, run) then
        set_timer(step_timer(step.id, step.role), step.till)
      elseif QUEUE[step.role] then
        withdraw_again_later(step)
        remove_joins_above(step)
        remove_step(step)
      else
        reply.need = step.role
      end
    end
  end
  if not more and not reply.need then
    reply.outcome = 'stopped'
  end
  set_timer(run_timer(A.run), reply.outcome == 'more' and now() + RECHECK)
  return reply
end)
