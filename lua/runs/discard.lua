-- Brings a page of a run's steps into line with their children's fates: it removes, halts or resumes them.
-- Dead letters stay, for a person to see.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: run roles
-- outcomes: discarded more
-- reply: need wake
--#include transition
--#include join

local function halt(step)
  set_halted(step, true)
  if step.running then
    release_own_lock(step)
    move(step, 'parked', nil, {})
  end
end

local function resume(step)
  set_halted(step, nil)
  wake_for_wait(step)
end

return transition(function()
  even_when_full()
  local run, reply = find_task() and find_run(A.run), { outcome = 'more' }
  if run and run.discard_from and not run.stopped then
    local first = run.discard_from
    local ids, more = listed_steps(A.run, change_run(A.run), first)
    run.discard_from = more
    for _, id in ipairs(ids) do
      local step = find_step(id)
      local fate = step and not step.dead and child_of(step) and fate_by_calls(child_of(step))
      if fate == 'halted' and not step.outbox then
        halt(step)
      elseif step and step.halted and fate ~= 'discarded' then
        resume(step)
      elseif fate == 'discarded' then
        remove_joins_above(step)
        if QUEUE[step.role] and not step.outbox then
          withdraw_again_later(step)
          remove_step(step)
        elseif not step.outbox then
          reply.need, run.discard_from = step.role, first
        end
      end
    end
  end
  if not (run and run.discard_from) or run.stopped then
    reply.outcome = 'discarded'
    set_timer(discard_timer(A.run), nil)
  end
  return reply
end)
