-- Deletes a task: first its memory, leaving a tombstone that fences everyone; then, a page a call, what the
-- partition's queues and indexes hold of it. `start` is "now", "if_expired", or absent to only carry on.
-- If it started with `erase`, the reply names effects under business keys, which stay listed until a caller reports
-- them as `erased`. So whoever carries on also finishes the erasure. Otherwise their keys are `left`, for a later one.
-- keys: receipt memory data work records due tasks runs counts open changes ready lines
-- keys: left lapses
-- args: cursor roles start? erase? erased?
-- outcomes: deleted more checking kept missing
-- reply: cursor need wake erase
--#include transition
--#include expiry
--#include clearing

return transition(function()
  even_when_full()
  local readable, task = pcall(get, K.memory, 'task')
  if not (readable and task and task.deleting) then
    if A.start == 'now' then
      if redis.call('EXISTS', K.memory, K.data, K.work, K.records, A.erase and K.left or K.work) == 0 then
        return { outcome = 'missing' }
      end
    elseif not (readable and task) then
      set_timer(task_timer(), nil)
      return { outcome = 'missing' }
    elseif not (A.start and has_expired(task)) then
      return { outcome = 'kept' }
    end
    local doubt = A.start ~= 'now' and look_for_doubts(task)
    if doubt then
      return doubt
    end
    A.cursor = '0'
    redis.call('UNLINK', K.memory, K.data)
  end

  local erasing = (A.start and A.erase) or (readable and task and task.erasing) or nil
  for _, key in ipairs(A.erased or {}) do
    redis.call('HDEL', K.records, 'business:' .. key)
    redis.call('HDEL', K.left, 'business:' .. key)
  end
  local reply = { outcome = 'more' }
  if clear_page(K.work, erasing, reply) and clear_page(K.records, erasing, reply)
    and (not erasing or clear_page(K.left, erasing, reply)) then
    put(K.memory, 'task', false)
    set_timer(task_timer(), nil)
    later('ZREM', K.tasks, A.task)
    return { outcome = 'deleted' }
  end
  put(K.memory, 'task', { deleting = true, erasing = erasing })
  set_timer(task_timer(), now() + RECHECK) -- a sweep finishes the job if this caller dies
  return reply
end)
