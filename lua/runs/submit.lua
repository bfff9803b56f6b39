-- Starts a run with its first step, for the one role in `roles`. A run that exists already is left as it is,
-- and is the same only if it is `of` the same.
-- `if_busy` is cancel or reject, for the task's running and blocked runs of that role.
-- keys: receipt memory data work records due tasks runs counts changes ready lines attention labels stops
-- args: run roles of? inherited? delay? budget? deadline? full? retention? if_busy? priority? group? history?
-- args: tags?
-- blobs: input
-- outcomes: submitted duplicate other full busy deleting
-- reply: cancelled
--#include new_work
--#include submit

local function is_busy(run)
  return not is_over(run) and (run.state == 'running' or run.state == 'blocked')
end

-- They are found by their steps, so those that have ended cost nothing.
local function open_runs()
  local runs, cursor, task = {}, '0', find_task()
  while task and task.open > 0 and cursor do
    local page = redis.call('HSCAN', K.work, cursor, 'MATCH', 'step:*', 'COUNT', 200)
    for index = 1, #page[2], 2 do
      local id = decode_record(page[2][index + 1], page[2][index]).run
      runs[id] = find_run(id).role == A.roles[1] and find_run(id) or nil
    end
    cursor = tonumber(page[1]) ~= 0 and page[1]
  end
  return runs
end

return new_work(function()
  if being_deleted() then
    return { outcome = 'deleting' }
  elseif find_run(A.run) then
    return { outcome = find_run(A.run).of == A.of and 'duplicate' or 'other' }
  elseif A.full then
    return { outcome = 'full' }
  end
  local reply, replaced = { outcome = 'submitted' }, {}
  for id, run in pairs(A.if_busy and open_runs() or {}) do
    if A.if_busy == 'reject' and is_busy(run) then
      return { outcome = 'busy' }
    elseif A.if_busy == 'cancel' and (is_busy(run) or run.successor) then
      replaced[#replaced + 1] = id
    end
  end
  local step = start_run()
  find_run(A.run).of = A.of
  for _, id in ipairs(replaced) do
    stop_run(id, 'cancelled', 'a newer run took its place')
    change_run(id).successor, step.after, reply.cancelled = step.id, replaced, replaced
  end
  return reply
end)
