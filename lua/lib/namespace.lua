-- A namespace: its head, its log, its owners and its lock.
--#include task

local TIMES_IN_A_FIELD = 8

local function entry_field(name, rev)
  return ('%d:%s'):format(rev, name) -- much quicker than `..`, which prints a float
end

-- An unreadable head is not an error here: it reads as out of step with its log, which rebuild mends.
local function namespace(name)
  local field, known = 'ns:' .. name, fields_of(T.loaded, K.memory)
  if not known[field] then
    local raw = redis.call('HGET', K.memory, field)
    local ok, ns
    if raw then
      ok, ns = pcall(cjson.decode, raw)
    end
    if not (ok and type(ns) == 'table' and type(ns.rev) == 'number' and type(ns.seal) == 'string') then
      ns = { rev = 0, seal = '', token = 0, unreadable = raw and true or nil }
    end
    known[field] = ns
  end
  return known[field]
end

local function save_namespace(name, ns)
  put(K.memory, 'ns:' .. name, ns)
end

local function live(lease)
  return lease and lease.till > now() and lease
end

local function holds_lock(name, holder)
  local lock = live(namespace(name).lock)
  return lock and lock.holder == holder
end

local function take_lock(name, holder, agent, till)
  local ns = namespace(name)
  ns.token = ns.token + 1
  ns.lock = { holder = holder, agent = agent, till = till }
  save_namespace(name, ns)
end

-- Whether the head and the end of the log agree, and the head's entry.
local function in_sync(name)
  local ns = namespace(name)
  local found = redis.call('HMGET', K.data, entry_field(name, ns.rev), entry_field(name, ns.rev + 1), 'floor:' .. name)
  local entry = found[1]
  if ns.unreadable or found[2] then
    return false, entry
  elseif ns.rev == 0 then
    return not found[3], false
  elseif not entry or #entry <= 8 then
    return false, entry
  end
  local a, b, c, d = entry:byte(1, 4) -- the start of its seal
  return ((a * 256 + b) * 256 + c) * 256 + d == tonumber(ns.seal:sub(1, 8), 16), entry
end

-- Adds the head to a reply, and returns the head's entry.
local function describe_head(reply, name)
  local task = find_task()
  local synced, entry = in_sync(name)
  reply.head, reply.synced, reply.incarnation = namespace(name), synced, task and task.incarnation or nil
  return entry
end

local function answer_with_head(reply, name)
  local entry = describe_head(reply, name)
  return { cjson.encode(reply), 'entry', entry }
end

local function may_write(ns, agents)
  for index = 1, #agents do
    if ns.rev == 0 or (ns.owners and ns.owners[agents[index]]) then
      return true
    end
  end
  return false
end

-- The first of these heads that is no longer its namespace's head.
local function first_moved(heads)
  for index = 1, heads and #heads or 0 do
    local head = heads[index]
    local ns = namespace(head.ns)
    if ns.rev ~= head.rev or ns.seal ~= head.seal then
      return head.ns
    end
  end
end
