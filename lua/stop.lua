-- Stops a run, which fences all its steps at once, then removes them a page a call. Without `cancel` it stops
-- only a run that is past its deadline. `clean` says that this pass over the task has found nothing so far.
-- keys: receipt memory data work records due runs counts open
-- args: run, cancel?, cursor, clean, roles
-- outcomes: stopped | more | unchanged
--#include transition
--#include join

local RECHECK = 5000

-- Nobody should be asked to approve what will never run.
local function withdraw_request(step)
  local field = step.effect and 'effect:' .. step.effect:match('^%x*')
  local effect = field and get(K.records, field)
  if effect and (effect.state == 'pending' or effect.conflict) then
    effect.state, effect.conflict = effect.state == 'pending' and 'denied' or effect.state, nil
    put(K.records, field, effect)
    if effect.state ~= 'unknown' then
      later('ZREM', K.open, effect.address)
    end
  end
end

local function remove(kind, id, record, reply)
  if kind == 'branch' then
    remove_branch(id)
  elseif kind == 'join' then
    remove_join(record)
  elseif QUEUE[record.role] then
    withdraw_request(record)
    remove_step(record)
  else
    reply.need = record.role
  end
end

return transition(function()
  local run = find_task() and find_run(A.run)
  local reply = { outcome = 'more', clean = A.clean }
  -- A run that has failed by itself keeps its dead letters past its deadline.
  if run and not run.stopped and run.state ~= 'done' and (A.cancel or (is_over(run) and run.state ~= 'failed')) then
    stop_run(A.run, A.cancel and 'cancelled' or 'failed', A.cancel and 'it was cancelled' or 'it passed its deadline')
    reply.first = true
  elseif not (run and run.stopped) then
    set_timer(run_timer(A.run), run and not is_over(run) and run.deadline)
    return { outcome = 'unchanged' }
  end

  local page = redis.call('HSCAN', K.work, A.cursor, 'COUNT', 100)
  for index = 1, #page[2], 2 do
    local record = get(K.work, page[2][index])
    if record and record.run == A.run then
      local kind, id = page[2][index]:match('^(%a+):(%d+)$')
      remove(kind, id, record, reply)
      reply.clean = false
    end
  end
  reply.cursor = page[1]
  if reply.cursor == '0' and reply.clean then
    reply.outcome = 'stopped'
  end
  set_timer(run_timer(A.run), reply.outcome == 'more' and now() + RECHECK)
  return reply
end)
