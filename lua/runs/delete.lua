-- Deletes a task: first its memory, leaving a tombstone that fences everyone; then, a page a call, what the
-- partition's queues and indexes hold of it. `start` is "now", "if_expired", or absent to only carry on.
-- If it started with `erase`, the reply names effects under business keys, which stay listed until a caller reports
-- them as `erased`. So whoever carries on also finishes the erasure. Otherwise their keys are `left`, for a later one.
-- In a store with an archive, a task expires only at the `version` that was `archived`. Until then it is `unarchived`,
-- and waits for a caller to `archive` it: to "claim" it unless another has, or to "take" it at any rate. The caller is
-- told when a task of this id was last `deleted`, and says so again, which shows whether it has been since.
-- keys: receipt memory data work records due tasks runs counts open changes ready lines attention labels
-- keys: left lapses archiving stops
-- args: cursor roles start? erase? erased? archive? archived? deleted? expect?
-- outcomes: deleted more checking kept missing unarchived outdated stale
-- reply: cursor need wake erase version expires deleted has_archive
--#include transition
--#include expiry
--#include clearing

local ARCHIVING_LEASE = 15000
local DELETED = 'deleted ' .. A.task -- among the receipts, and it goes as they do. An erasure reads it too

local function version_of(task)
  return ('%s %d %d %d'):format(task.incarnation, task.expires or 0, task.steps, redis.call('HLEN', K.data))
end

-- As a person saw it. While runs are at work it changes only as they come and go, or it could never be deleted.
local function version_seen(task)
  return ('%s-%d-%d-%d'):format(task.incarnation, task.runs or 0, task.open,
    task.open == 0 and redis.call('HLEN', K.data) or 0)
end

-- Whether the caller's export is of no use: its task has changed, or somebody has deleted it meanwhile.
local function is_outdated(task)
  local deleted = redis.call('HGET', K.receipt, DELETED)
  return (deleted and deleted ~= A.deleted)
    or (task and task.incarnation == A.archived:match('^%S+') and version_of(task) ~= A.archived)
end

-- Its export may be on its way. Whoever writes it will remove it; if that one dies, the marker tells the next.
local function disown_exports(task)
  redis.call('HSET', K.receipt, DELETED, ('%d'):format(now()))
  if task and task.incarnation and redis.call('ZSCORE', K.archiving, A.task) then
    later('ZADD', K.archiving, now() + ARCHIVING_LEASE, '\255' .. task.incarnation .. ' ' .. A.task)
  end
end

local function await_archive(task)
  local from = tonumber(redis.call('ZSCORE', K.archiving, A.task) or now())
  if A.archive == 'claim' and from > now() then
    return { outcome = 'kept' }
  end
  set_timer(task_timer(), nil)
  later('ZADD', K.archiving, A.archive and now() + ARCHIVING_LEASE or from, A.task)
  return { outcome = 'unarchived', version = version_of(task), expires = task.expires,
    deleted = redis.call('HGET', K.receipt, DELETED) or nil }
end

-- A reply, if the task is not to expire now.
local function unless_expired(task)
  local reply = (not task and { outcome = 'missing' }) or (not (A.start and has_expired(task)) and { outcome = 'kept' })
    or look_for_doubts(task)
  if not task then
    set_timer(task_timer(), nil)
  end
  if reply and reply.outcome ~= 'checking' and (A.archive or A.archived) then
    later('ZREM', K.archiving, A.task)
  end
  return reply or (is_archived() and A.archived ~= version_of(task) and await_archive(task))
end

return transition(function()
  even_when_full()
  local readable, task = pcall(get, K.memory, 'task')
  local has_archive = A.start == 'now' and is_archived() and true or nil
  local is_deleting = readable and task and task.deleting
  if A.archived and is_outdated(readable and task) then
    return { outcome = 'outdated' }
  elseif A.expect and readable and task and not is_deleting and A.expect ~= version_seen(task) then
    return { outcome = 'stale' }
  elseif has_archive then
    disown_exports(readable and task)
  end
  if not is_deleting then
    local refusal = A.start ~= 'now' and unless_expired(readable and task)
    if refusal then
      return refusal
    elseif redis.call('EXISTS', K.memory, K.data, K.work, K.records, A.erase and K.left or K.work) == 0 then
      return { outcome = 'missing', has_archive = has_archive }
    end
    redis.call('ZREM', K.archiving, A.task)
    if not readable or (task and task.open > 0) then
      tell_workers()
    end
    A.cursor = '0'
    redis.call('UNLINK', K.memory, K.data)
  end

  local erasing = (A.start and A.erase) or (readable and task and task.erasing) or nil
  for _, key in ipairs(A.erased or {}) do
    redis.call('HDEL', K.records, 'business:' .. key)
    redis.call('HDEL', K.left, 'business:' .. key)
  end
  local reply = { outcome = 'more', has_archive = has_archive }
  if clear_page(K.work, erasing, reply) and clear_page(K.records, erasing, reply)
    and (not erasing or clear_page(K.left, erasing, reply)) then
    put(K.memory, 'task', false)
    set_timer(task_timer(), nil)
    set_timer(restored_timer(), nil)
    later('ZREM', K.tasks, A.task)
    return { outcome = 'deleted', has_archive = has_archive }
  end
  put(K.memory, 'task', { deleting = true, erasing = erasing })
  set_timer(task_timer(), now() + RECHECK) -- a sweep finishes the job if this caller dies
  return reply
end)
