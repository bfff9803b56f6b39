-- Acts on a step's timer: promotes it when due, takes it over when its lease has lapsed. With `settled`, frees
-- a step that is blocked on that effect. If the step is still blocked, the caller should look at its `effect`.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: step roles settled?
-- outcomes: woken taken_over blocked early gone
-- reply: effect wake
--#include transition
--#include bury

local BLOCKED_RECHECK = 30000

local function take_over(step)
  local attempts, running = step.attempts, step.running
  attempts.crashes = attempts.crashes + 1
  note_failed_attempt(step, 'its worker died or stalled')
  note_incident('takeover', step.role, running.ns, step.id)
  if running.alone and attempts.crashes >= running.most_attempts then
    bury(step, 'its worker died or stalled ' .. attempts.crashes .. ' times while running it')
  else
    release_own_lock(step)
    enqueue(step)
  end
  return { outcome = 'taken_over' }
end

return transition(function()
  even_when_full()
  local timer, step = step_timer(A.step, A.roles[1]), find_task() and find_step(A.step)
  local run = step and step.role == A.roles[1] and find_run(step.run)
  if run and run.successor and step.state == 'running' and not step.outbox and not is_finishing_tools(step, run) then
    withdraw_again_later(step)
    remove_joins_above(step)
    remove_step(step)
    return { outcome = 'gone' }
  elseif not run or (run.stopped and not step.outbox) then
    set_timer(timer, run and is_finishing_tools(step, run) and step.till)
    return { outcome = 'gone' }
  elseif A.settled and step.blocked and step.blocked.effect then -- it may be blocked on several
    attend_to_step(step, nil)
    unblock(step)
    return { outcome = 'woken' }
  end

  -- A queued step has a timer only between being taken and being begun.
  local due = step.state == 'queued' and tonumber(redis.call('ZSCORE', K.due, timer) or '') or step.till
  if not due or due > now() then
    set_timer(timer, due)
    return { outcome = 'early' }
  elseif step.state == 'running' then
    return take_over(step)
  elseif step.state == 'delayed' then
    enter_lane(step)
  elseif step.state ~= 'blocked' then
    enqueue(step)
  elseif step.blocked.rerun then
    unblock(step)
  else
    move(step, 'blocked', now() + BLOCKED_RECHECK, step.blocked)
    return { outcome = 'blocked', effect = step.blocked.effect }
  end
  return { outcome = 'woken' }
end)
