-- Scripts read and change records here, in memory; `flush` writes them all at the end. Redis does not
-- undo a script that fails halfway, so nothing is written while a check can still fail.
--#include call

-- All that one transition has read and means to do. Each member of a batch has its own, dropped if it fails.
local function new_transition()
  return {
    loaded = {}, changed = {}, -- records, by key and field
    timers = {}, commands = {}, tallies = {}, -- written after the records
    enqueued = {}, runs = {}, -- the steps that it has queued, and the runs that it has changed
    new_events = nil, wake = nil, -- the runs that have some, and the timers that its reply names
    fates = nil, -- of the children that it has looked at
  }
end
local T = new_transition()
local is_full -- whether the server is at maxmemory, once even_when_full() has found out

-- Other files add to these. Finishers run at the end of each transition, and closers once, at the end of the call.
local finishers, closers = {}, {}

local function fields_of(store, key)
  local fields = store[key]
  if not fields then
    fields = {}
    store[key] = fields
  end
  return fields
end

local function get(key, field)
  local fields = fields_of(T.loaded, key)
  local record = fields[field]
  if record == nil then
    local raw = redis.call('HGET', key, field)
    record = raw and decode_record(raw, field)
    fields[field] = record
  end
  return record
end

-- A payload, as this transition has left it.
local function get_text(key, field)
  return fields_of(T.changed, key)[field] or redis.call('HGET', key, field)
end

-- A table is stored as JSON and a string as it is; false removes the field.
local function put(key, field, value)
  fields_of(T.loaded, key)[field] = value
  fields_of(T.changed, key)[field] = value
end

-- Takes the words of a command, or a function and its arguments.
local function later(...)
  T.commands[#T.commands + 1] = { ... }
end

-- Without a time, the timer is removed.
local function set_timer(name, at)
  T.timers[name] = at or false
end

-- The reply names this timer, for the caller to act on without waiting for a sweep.
local function name_to_wake(name)
  T.wake = T.wake or {}
  table.insert(T.wake, name)
end

-- Lua can unpack only so many.
local function call_with(command, key, words, count)
  for from = 1, count, 1000 do
    redis.call(command, key, unpack(words, from, count < from + 999 and count or from + 999))
  end
end

local function write_records(reply)
  for index = 1, #finishers do
    finishers[index]()
  end
  if T.wake then
    reply.wake = T.wake
  end
  local set, remove = { '', '', '', '' }, {} -- born with room, since growing is slow
  for key, fields in pairs(T.changed) do
    local sets, removes = 0, 0
    for field, value in pairs(fields) do
      if value then
        set[sets + 1], set[sets + 2] = field, type(value) == 'table' and cjson.encode(value) or value
        sets = sets + 2
      else
        removes = removes + 1
        remove[removes] = field
      end
    end
    call_with('HSET', key, set, sets)
    call_with('HDEL', key, remove, removes)
  end
end

local function write_deferred()
  if next(T.timers) then
    local set, remove = {}, {}
    for name, at in pairs(T.timers) do
      if at then
        set[#set + 1], set[#set + 2] = at, name
      else
        remove[#remove + 1] = name
      end
    end
    call_with('ZADD', K.due, set, #set)
    call_with('ZREM', K.due, remove, #remove)
  end
  for index = 1, #T.commands do
    local command = T.commands[index]
    if type(command[1]) == 'function' then command[1](unpack(command, 2)) else redis.call(unpack(command)) end
  end
  for index = 1, #closers do
    closers[index]()
  end
end

local function flush(reply)
  write_records(reply)
  write_deferred()
end
