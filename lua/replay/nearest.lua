-- Finds the nearest branch or child around a step that has written the namespace `ns`, starting with its own `branch`.
-- A step that has chosen before keeps to the names that are `known` to it.
-- keys: memory work
-- args: step claim branch ns known?
-- outcomes: found none lost
-- reply: branch
--#include claim
--#include enclosing

if not held_step() then
  return { '{"outcome":"lost"}' }
end
local known = {}
for _, name in ipairs(A.known or {}) do
  known[name] = true
end
local ids = enclosing(A.branch) or {}
table.insert(ids, 1, A.branch.id)
for _, id in ipairs(ids) do
  local name = ('%s/#%d'):format(A.ns, id)
  if known[name] or (not A.known and (get(K.memory, 'ns:' .. name) or { rev = 0 }).rev > 0) then
    return { cjson.encode({ outcome = 'found', branch = id }) }
  end
end
return { '{"outcome":"none"}' }
