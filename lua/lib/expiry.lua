-- Whether a task's time is up. If it must stay, its timer is set for the next look.
--#include task

local RECHECK = 5000

local function has_expired(task)
  if task.kept then
    set_timer(task_timer(), nil)
  elseif task.expires and task.expires <= now() then
    if task.open == 0 and (task.locked_till or 0) <= now() then
      return true
    end
    -- Unfinished work is never trimmed. A retention period starts afresh when the last run ends.
    set_timer(task_timer(), now() + RECHECK * (task.open > 0 and not task.doomed and 720 or 1))
  else
    set_timer(task_timer(), task.expires)
  end
  return false
end

-- The set of the tasks that wait to be archived has a member without a name, if the store has an archive.
local function is_archived()
  return redis.call('ZSCORE', K.archiving, '')
end

local function is_unsettled(raw)
  local readable, effect = pcall(cjson.decode, raw or '')
  return readable and type(effect) == 'table'
    and (effect.duplicate or ((effect.state == 'unknown' or effect.state == 'running') and not effect.idempotent))
end

-- Nor does a task expire with an effect that nobody has settled. Looks through a page of them, the last one found
-- first. Returns a reply, unless there is none.
local function look_for_doubts(task)
  local page = { 0, task.doubt and { task.doubt, redis.call('HGET', K.records, task.doubt) } or {} }
  if not is_unsettled(page[2][2]) then
    page = redis.call('HSCAN', K.records, A.cursor, 'MATCH', 'effect:*', 'COUNT', 200)
  end
  for index = 1, #page[2], 2 do
    if is_unsettled(page[2][index + 1]) then
      task.doubt = page[2][index]
      save_task(task)
      local wait = math.max(not task.doomed and task.retention or 0, RECHECK) -- a brief retention must not spin
      set_timer(task_timer(), now() + math.min(wait, 720 * RECHECK))
      return { outcome = 'kept' }
    end
  end
  return tonumber(page[1]) ~= 0 and { outcome = 'checking', cursor = page[1] }
end
