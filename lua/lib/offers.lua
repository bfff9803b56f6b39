-- A partition's stream `ready` has one entry, an offer, for each role with steps to take there. Idle workers wait on it
-- in consumer groups, so a new entry wakes one of them. Whoever is woken renews the offer as it takes, or declines,
-- which wakes the next if steps are left.
--
-- An offer is `<kinds> <steps>`. The kinds are the first letters of the priorities whose lines have a turn, and `s` for
-- the role's stream. If that has the only step, the message's id and text follow.
--#include queue

local offers, pauses, to_offer = {}, {}, {}

-- `<entry's id> <kinds>`, or nothing.
local function standing_offer(role)
  if not offers[role] then
    local found = redis.call('HMGET', K.counts, role .. ':offer', role .. ':pause')
    offers[role], pauses[role] = found[1] or '', found[2]
  end
  return offers[role]
end

-- Such a role has no offer, and none of its steps begins.
local function is_paused(role)
  standing_offer(role)
  return pauses[role]
end

local function has_lines(role)
  return standing_offer(role):find('[hnl]')
end

local function describe_steps(role, with_lines)
  local kinds, steps = '', redis.call('XLEN', QUEUE[role])
  if with_lines then
    for _, priority in ipairs(PRIORITIES) do
      kinds = kinds .. (first_turn(role, priority) and priority:sub(1, 1) or '')
    end
    if kinds ~= '' then
      return kinds .. (steps > 0 and 's' or ''), math.max(steps + count_in_lines(role), 1) -- a turn may be empty
    end
    redis.call('HDEL', K.counts, passed_field(role))
  end
  if steps == 1 then
    local only = redis.call('XRANGE', QUEUE[role], '-', '+')[1]
    return 's', '1 ' .. only[1] .. ' ' .. (only[2][1] == 'step' and only[2][2] or '')
  end
  return steps > 0 and 's', steps
end

-- Returns the new offer, if there is anything to take.
local function renew_offer(role, with_lines)
  local old = standing_offer(role):match('^%S+')
  local kinds, steps
  if not is_paused(role) then
    kinds, steps = describe_steps(role, with_lines or has_lines(role))
  end
  if old then
    redis.call('XDEL', K.ready, old)
  end
  offers[role] = kinds and redis.call('XADD', K.ready, '*', role, kinds .. ' ' .. steps) .. ' ' .. kinds or ''
  if kinds then
    redis.call('HSET', K.counts, role .. ':offer', offers[role])
    return kinds .. ' ' .. steps
  elseif old then
    redis.call('HDEL', K.counts, role .. ':offer')
  end
end

-- For a step that has been queued: in a line of that priority, or else on the stream.
local function make_offer(role, priority)
  if not standing_offer(role):find(priority and priority:sub(1, 1) or 's', 1, true) then
    to_offer[role] = to_offer[role] or priority or false
  end
end

closers[#closers + 1] = function()
  for role, lines in pairs(vacated) do
    for line in pairs(lines) do tidy_line(line) end
    to_offer[role] = to_offer[role] or false
  end
  for role, with_lines in pairs(to_offer) do
    renew_offer(role, with_lines)
  end
end
