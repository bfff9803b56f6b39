-- The branches and children around a step or a join.
--#include changes
--#include fields

-- Their ids, from the nearest outwards, without its own. It is nil if there are none.
local function enclosing(within)
  local ids = {}
  while within and not within.around do
    local branch = get(K.work, 'branch:' .. within.id)
    local outer = branch and get(K.work, branch.parent and step_field(branch.parent) or 'join:' .. branch.join)
    within = outer and outer.branch
    ids[#ids + 1] = within and within.id
  end
  for _, id in ipairs(within and within.around or {}) do
    ids[#ids + 1] = id
  end
  return ids[1] and ids
end
