-- Adds a role to a namespace's owners.
-- keys: receipt memory data due tasks
-- args: ns agent retention?
-- outcomes: granted desync deleting
--#include new_work
--#include namespace

return new_work(function()
  if being_deleted() then
    return { outcome = 'deleting' }
  elseif not in_sync(A.ns) then
    return { outcome = 'desync' }
  end
  touch(ensure_task())
  local ns = namespace(A.ns)
  ns.owners = ns.owners or {}
  ns.owners[A.agent] = true
  save_namespace(A.ns, ns)
  return { outcome = 'granted' }
end)
