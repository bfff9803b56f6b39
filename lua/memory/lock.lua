-- Takes a namespace's lock, under the next fencing token.
-- keys: receipt memory data due tasks
-- args: ns agent holder lease retention?
-- outcomes: locked lapsed busy not_owner desync deleting
-- reply: head synced incarnation entry
--#include new_work
--#include namespace

return new_work(function()
  local ns = namespace(A.ns)
  if being_deleted() then
    return { outcome = 'deleting' }
  elseif not in_sync(A.ns) then
    return { outcome = 'desync' }
  elseif not may_write(ns, { A.agent }) then
    return { outcome = 'not_owner' }
  elseif live(ns.lock) then
    return { outcome = 'busy' }
  end
  local task, till = ensure_task(), now() + A.lease
  task.locked_till = math.max(task.locked_till or 0, till)
  task.locks = (task.locks or 0) + 1
  save_task(task)
  touch(task)
  take_lock(A.ns, A.holder, A.agent, till)
  return { outcome = 'locked' }
end, function(reply)
  if reply.outcome == 'locked' and not holds_lock(A.ns, A.holder) then
    reply.outcome = 'lapsed'
  end
  return answer_with_head(reply, A.ns)
end)
