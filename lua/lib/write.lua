-- The compare-and-bump. A write is {ns, agents, rev, hash, seal, next_hash, next_seal, parents, max_chain}.
--#include namespace

-- Why the write may not land, and in which namespace the trouble is; or nothing.
local function refusal_of(write, holder)
  local ns = namespace(write.ns)
  local lock = live(ns.lock)
  if not in_sync(write.ns) then
    return 'desync', write.ns
  elseif not may_write(ns, write.agents) then
    return 'not_owner', write.ns
  elseif lock and lock.holder ~= holder then
    return 'busy', write.ns
  elseif ns.rev ~= write.rev or ns.seal ~= write.seal or (ns.rev > 0 and ns.hash ~= write.hash) then
    return 'stale', write.ns
  elseif write.max_chain and not write.parents and ns.rev - (ns.bridged or 0) >= write.max_chain then
    return 'faded', write.ns
  elseif write.parents then
    local moved = first_moved(write.parents)
    return moved and 'stale', moved
  end
end

local function append(write, entry)
  local ns = namespace(write.ns)
  if ns.rev == 0 then
    ns.owners = ns.owners or {}
    for _, agent in ipairs(write.agents) do
      ns.owners[agent] = true
    end
  end
  ns.rev, ns.hash, ns.seal, ns.turn = ns.rev + 1, write.next_hash, write.next_seal, nil
  if write.parents then
    ns.bridged = ns.rev
  end
  if find_task().steps > 0 then -- for a fork, which needs the memory as it was when a step began
    ns.times = ('%s%d@%s '):format(ns.times or '', ns.rev, instant())
    if ns.rev % TIMES_IN_A_FIELD == 0 then
      put(K.data, 'times:' .. entry_field(write.ns, ns.rev), ns.times)
      ns.times = nil
    end
  end
  save_namespace(write.ns, ns)
  put(K.data, entry_field(write.ns, ns.rev), entry)
end
