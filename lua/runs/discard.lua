-- Removes a page of the steps of a run's discarded children. Dead letters stay, for a person to see.
-- keys: receipt memory data work records due runs counts changes ready lines
-- args: run roles
-- outcomes: discarded more
-- reply: need wake
--#include transition
--#include join

return transition(function()
  even_when_full()
  local run, reply = find_task() and find_run(A.run), { outcome = 'more' }
  if run and run.discard_from and not run.stopped then
    local first = run.discard_from
    local ids, more = listed_steps(A.run, change_run(A.run), first)
    run.discard_from = more
    for _, id in ipairs(ids) do
      local step = find_step(id)
      if step and step.state ~= 'dead' and is_discarded(child_of(step)) then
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
