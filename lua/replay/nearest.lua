-- Finds the nearest branch or child around a step that has written the namespace `ns`, starting with its own `branch`.
-- A step that has chosen before keeps to the names that are `known` to it.
-- keys: memory work
-- args: branch ns known?
-- outcomes: found none
-- reply: branch
--#include changes
--#include fields

local id, known = A.branch, {}
for _, name in ipairs(A.known or {}) do
  known[name] = true
end
while id do
  local name = ('%s/#%d'):format(A.ns, id)
  if known[name] or (not A.known and (get(K.memory, 'ns:' .. name) or { rev = 0 }).rev > 0) then
    return { cjson.encode({ outcome = 'found', branch = id }) }
  end
  local branch = get(K.work, 'branch:' .. id)
  local outer = branch and get(K.work, branch.parent and step_field(branch.parent) or 'join:' .. branch.join)
  id = outer and outer.branch and outer.branch.id
end
return { '{"outcome":"none"}' }
