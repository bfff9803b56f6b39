-- Takes up to `count` steps of one role, as the admission rule orders them, and renews its offer. Each gets a timer,
-- which queues it again if it is never begun.
-- `owed` is a priority that this worker has passed over in other partitions. If groups have `limits`, their turns come
-- back as `asks`; with a permit for one, the worker takes a step of that `group` and `priority`.
-- `is_next` says that the group's next permit is meant for this partition too.
-- keys: receipt due counts ready lines unreadable
-- args: roles count lease owed? limits? group? priority? is_next?
-- outcomes: taken
-- reply: messages asks offer unreadable
--#include transition
--#include admission

local role = A.roles[1]
local queue, messages, asks, reply = QUEUE[role], {}, {}, { outcome = 'taken' }
local MOST_TURNS = 50 -- a worker that has not heard of the lines yet may ask for hundreds, which would take too long

local function take_from_stream(count)
  local found = redis.call('XRANGE', queue, '-', '+', 'COUNT', count)
  for _, message in ipairs(found) do
    local id, name = message[1], message[2][2]
    if message[2][1] == 'step' and is_step_timer(name, role) then
      messages[#messages + 1] = { id, name }
    else
      later('XADD', K.unreadable, 'MAXLEN', 1000, '*', 'role', role, unpack(message[2], 1, math.min(#message[2], 100)))
      reply.unreadable = true
    end
  end
  if #found > 0 then -- they were its first, so this is one pass where an XDEL for each would be many
    redis.call('XTRIM', queue, 'MINID', found[#found][1])
    redis.call('XDEL', queue, found[#found][1])
  end
end

-- Returns whether the take must end, since what starts next depends on whether the group gets its permit.
local function ask_for(priority, group)
  asks[#asks + 1] = { group = group, priority = priority, steps = start_rest(role, group, now() + A.lease) }
  local _, _, following = first_turn(role, priority)
  return not following or following == ''
end

local function take_turn(priority, group)
  if not group then
    take_from_stream(1)
  elseif not first_in_line(role, priority, group) then
    return
  elseif A.limits and group ~= '' then
    return ask_for(priority, group)
  else
    messages[#messages + 1] = take_from_line(role, priority, group)
    if first_in_line(role, priority, group) then give_turn(role, priority, group) end
  end
end

local function take_in_turns()
  for _ = 1, MOST_TURNS do
    if #messages + #asks == A.count then
      break
    end
    local priority, group = next_turn(role, #messages + #asks == 0 and A.owed)
    if not priority or take_turn(priority, group) then
      break
    end
  end
end

return transition(function()
  even_when_full()
  local with_lines = A.group or has_lines(role)
  if A.group then
    messages[1] = not is_paused(role) and first_in_line(role, A.priority, A.group)
      and take_from_line(role, A.priority, A.group) or nil
    if not end_rest(role, A.group) and A.is_next then give_way(role, A.group) end
  elseif is_paused(role) then
    return reply
  elseif with_lines then
    take_in_turns()
  elseif A.count > 0 then
    take_from_stream(A.count)
  end
  for _, message in ipairs(messages) do
    set_timer(message[2], now() + A.lease)
  end
  reply.messages, reply.asks, reply.offer = messages[1] and messages, asks[1] and asks, renew_offer(role, with_lines)
  return reply
end)
