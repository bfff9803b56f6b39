-- Compares a namespace's head and bumps it. With parents, it is a bridge.
-- `holder` is the lock it writes under, `key` makes a repeat a duplicate, and `updater` names an update().
-- keys: receipt memory data due tasks
-- args: write holder? key? updater? retention?
-- blobs: entry
-- outcomes: committed duplicate lost yield stale busy not_owner faded desync deleting
-- reply: ns head synced incarnation entry
--#include new_work
--#include write

local write = A.write

local function refuse(outcome, name)
  if not A.updater or outcome == 'not_owner' then -- an update's conflicts are routine
    note_incident(outcome, write.agents[1], write.ns)
  end
  return { outcome = outcome, ns = name }
end

return new_work(function()
  if being_deleted() then
    return { outcome = 'deleting' }
  end
  local key_field = A.key and 'key:' .. write.ns .. ' ' .. A.key
  if key_field and redis.call('HEXISTS', K.data, key_field) == 1 then
    return { outcome = 'duplicate' }
  elseif A.holder then
    if not holds_lock(write.ns, A.holder) then
      return refuse('lost')
    end
  end
  local turn = A.updater and live(namespace(write.ns).turn)
  if turn and turn.holder ~= A.updater then
    return { outcome = 'yield' }
  end
  local refusal, name = refusal_of(write, A.holder)
  if refusal then
    return refuse(refusal, name)
  end

  local task = ensure_task()
  touch(task, true)
  append(write, B.entry)
  if key_field then
    put(K.data, key_field, tostring(write.rev + 1))
  end
  return { outcome = 'committed', incarnation = task.incarnation }
end, function(reply)
  if reply.ns then
    return answer_with_head(reply, reply.ns)
  end
end)
