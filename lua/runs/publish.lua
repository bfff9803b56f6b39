-- Makes a draft the task, unless there is one. With `run`, it starts a fork there, whose `step` says what its first
-- step is given. Without, a timer lists what the task holds.
-- keys: receipt memory data work records due tasks runs counts changes ready lines lapses attention labels
-- args: beside roles retention? run? step? fork? of? inherited? budget? priority? group? history?
-- args: tags?
-- blobs: input?
-- outcomes: published duplicate exists lapsed deleting
-- reply: wake
--#include new_work
--#include drafts
--#include submit

return new_work(function()
  if being_deleted() then
    return { outcome = 'deleting' }
  elseif A.run and find_run(A.run) and find_run(A.run).of == A.of then
    return { outcome = 'duplicate' }
  elseif redis.call('EXISTS', K.memory, K.data, K.work, K.records) > 0 then
    return { outcome = 'exists' }
  elseif has_lapsed() then
    return { outcome = 'lapsed' }
  end
  local drafted = get(DRAFT[1], 'task')
  redis.call('HSETNX', DRAFT[1], 'task', '') -- so that a full server refuses it before anything has moved
  for index, key in ipairs({ K.memory, K.data, K.work, K.records }) do
    if redis.call('EXISTS', DRAFT[index]) == 1 then
      redis.call('RENAME', DRAFT[index], key)
    end
    lapse(DRAFT[index])
  end
  local task = ensure_task() -- which has seen no record, and so makes a new incarnation
  for name, value in pairs(drafted) do
    task[name] = name ~= 'incarnation' and value or task[name]
  end
  if A.run then
    local step = start_run()
    step.span, step.replay = A.step.span, A.step.replay
    find_run(A.run).of, find_run(A.run).fork = A.of, A.fork
  else
    touch(task)
    set_timer(restored_timer(), now() + 5000)
    name_to_wake(restored_timer())
    task.listing, task.restored = '0', now()
  end
  return { outcome = 'published' }
end)
