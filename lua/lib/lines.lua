-- The steps of runs that have a priority or a group are queued in lines, one for each role, priority and group, in
-- place of the role's stream. All of it is in one sorted set, in the order of these members' text:
--
--   p:<line>:<number>:<step's timer>     a step's place in its line
--   q:<role>:<number>                    the same step, for its role's depth and age
--   t:<role>:<priority>:<number>:<group> a line's turn
--   l:<line>:<number>                    the same turn, by its line
--
-- A line that has steps has a turn, unless its group is resting.
--#include changes
--#include priorities
--#include timers

local last_number

-- The clock in microseconds, counted on from there. No script uses up more than one a microsecond.
local function next_number()
  if not last_number then
    local time = redis.call('TIME')
    last_number = time[1] * 1000000 + time[2]
  end
  last_number = last_number + 1
  return ('%.0f'):format(last_number)
end

local function line_of(role, priority, group)
  return role .. ':' .. priority .. ':' .. #group .. ':' .. group
end

-- The first member that starts with this and then a number: the whole, the number and the rest.
local function first_of(start)
  local member = redis.call('ZRANGE', K.lines, '[' .. start .. '0', '(' .. start .. ':', 'BYLEX', 'LIMIT', 0, 1)[1]
  if member then
    return member, member:sub(#start + 1):match('^(%d+):?(.*)$')
  end
end

local function first_turn(role, priority)
  return first_of('t:' .. role .. ':' .. priority .. ':')
end

local function count_in_lines(role)
  return redis.call('ZLEXCOUNT', K.lines, '[q:' .. role .. ':0', '(q:' .. role .. '::')
end

local function first_in_line(role, priority, group)
  return first_of('p:' .. line_of(role, priority, group) .. ':')
end

local function turn_members(role, priority, group, number)
  return 't:' .. role .. ':' .. priority .. ':' .. number .. ':' .. group,
    'l:' .. line_of(role, priority, group) .. ':' .. number
end

local function give_turn(role, priority, group)
  if not first_of('l:' .. line_of(role, priority, group) .. ':') then
    local in_order, by_line = turn_members(role, priority, group, next_number())
    redis.call('ZADD', K.lines, 0, in_order, 0, by_line)
  end
end

local function drop_turn(role, priority, group)
  local _, number = first_of('l:' .. line_of(role, priority, group) .. ':')
  return number and redis.call('ZREM', K.lines, turn_members(role, priority, group, number))
end

-- In the counts: how often each priority has been passed over.
local function passed_field(role)
  return role .. ':passed'
end

-- Others may be waiting for this partition to use the group's next permit. The sweep passes it on to them.
local function give_way(role, group)
  redis.call('ZADD', K.due, now(), rest_timer(role, group))
end

-- For a line that a step has left without being taken.
local function tidy_line(line)
  local role, priority, group = line:match('^([^:]+):(%a+):%d+:(.*)$')
  if not first_in_line(role, priority, group) then
    drop_turn(role, priority, group)
    return group ~= '' and give_way(role, group)
  end
end

local function place_members(role, line, number, name)
  return 'p:' .. line .. ':' .. number .. ':' .. name, 'q:' .. role .. ':' .. number
end

-- Returns where the step is queued.
local function join_line(role, name, priority, group)
  local line, place = line_of(role, priority, group), next_number()
  local in_line, in_role = place_members(role, line, place, name)
  if not first_in_line(role, priority, group) then
    give_turn(role, priority, group)
  end
  redis.call('ZADD', K.lines, 0, in_line, 0, in_role)
  return { line = line, place = place }
end
