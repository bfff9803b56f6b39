-- Scripts read and change records here, in memory; `flush` writes them all at the end. Redis does not
-- undo a script that fails halfway, so nothing is written while a check can still fail.
--#include call

local loaded, changed, timers, commands = {}, {}, {}, {}
local to_wake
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
  local fields = fields_of(loaded, key)
  local record = fields[field]
  if record == nil then
    local raw = redis.call('HGET', key, field)
    record = raw and decode_record(raw, field)
    fields[field] = record
  end
  return record
end

-- A table is stored as JSON and a string as it is; false removes the field.
local function put(key, field, value)
  fields_of(loaded, key)[field] = value
  fields_of(changed, key)[field] = value
end

-- Takes the words of a command, or a function and its arguments.
local function later(...)
  commands[#commands + 1] = { ... }
end

-- Without a time, the timer is removed.
local function set_timer(name, at)
  timers[name] = at or false
end

-- The reply names this timer, for the caller to act on without waiting for a sweep.
local function name_to_wake(name)
  to_wake = to_wake or {}
  to_wake[#to_wake + 1] = name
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
  if to_wake then
    reply.wake = to_wake
  end
  local set, remove = { '', '', '', '' }, {} -- born with room, since growing is slow
  for key, fields in pairs(changed) do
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

local function write_the_rest()
  if next(timers) then
    local set, remove = {}, {}
    for name, at in pairs(timers) do
      if at then
        set[#set + 1], set[#set + 2] = at, name
      else
        remove[#remove + 1] = name
      end
    end
    call_with('ZADD', K.due, set, #set)
    call_with('ZREM', K.due, remove, #remove)
  end
  for index = 1, #commands do
    local command = commands[index]
    if type(command[1]) == 'function' then command[1](unpack(command, 2)) else redis.call(unpack(command)) end
  end
  for index = 1, #closers do
    closers[index]()
  end
end

local function flush(reply)
  write_records(reply)
  write_the_rest()
end
