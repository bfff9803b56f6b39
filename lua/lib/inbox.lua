-- Waits, and the inboxes in which signals and waits meet. An inbox holds either signals, numbered `first` to `last`,
-- or the open waits, oldest first, numbered `front` to `back`.
--
--   open -> offered (a signal that its handler has yet to take) -> done
--   open -> done or failed (a child), timed_out, or dropped (nobody is waiting any more), which may open again
--#include step
--#include journal

local function save_wait(wait)
  put(K.work, wait_field(wait.step, wait.number), wait)
end

local function inbox_of(name)
  return get(K.work, 'inbox:' .. name) or { first = 1, last = 0, front = 1, back = 0 }
end

local function save_inbox(name, inbox)
  put(K.work, 'inbox:' .. name, (inbox.first <= inbox.last or inbox.front <= inbox.back) and inbox)
end

local function signal_field(name, number)
  return 'signal:' .. number .. ':' .. name
end

local function place_field(name, number)
  return 'line:' .. number .. ':' .. name
end

-- A step's log names each of its waits that closes, so that a worker reads only those that it has not heard of.
local function log_end(wait)
  local step = find_step(wait.step)
  if step then
    step.replay.ends = (step.replay.ends or 0) + 1
    put(K.data, numbered_field('ended', step.id, step.replay.ends), tostring(wait.number))
    save_step(step)
    return step.replay.ends
  end
end

local function close_wait(wait, state)
  if wait.place then
    local inbox = inbox_of(wait.name)
    put(K.work, place_field(wait.name, wait.place), false)
    while inbox.front <= inbox.back and not get(K.work, place_field(wait.name, inbox.front)) do
      inbox.front = inbox.front + 1
    end
    save_inbox(wait.name, inbox)
  end
  if wait.question then
    put(K.work, 'question:' .. wait.question, false)
    attend(question_item(wait))
  end
  wait.state, wait.place = state, nil
  wait.ended, wait.line = state == 'timed_out' and wait.till or now(), log_end(wait)
  save_wait(wait)
end

-- Has the step look at its waits again. One that is running does so when it would otherwise park.
local function wake_for_wait(step)
  if step.state == 'parked' then
    enqueue(step)
  elseif step.state == 'blocked' then
    unblock(step)
  end
end

local function hand_signal(wait, signal)
  wait.value = 'given:' .. wait.step .. ':' .. wait.number
  put(K.data, wait.value, signal)
  close_wait(wait, 'offered')
end

-- Offers the signal to the wait that a place in the inbox or a question names. If that is over, it is closed instead.
local function offer(named, signal, is_reply)
  local wait, step = get(K.work, wait_field(named.step, named.number)), find_step(named.step)
  if wait.till and wait.till <= now() then
    close_wait(wait, 'timed_out')
  elseif not step or step.state == 'dead' or is_called_off(step) then
    close_wait(wait, 'dropped')
  else
    wait.replied = is_reply
    hand_signal(wait, signal)
    wake_for_wait(step)
    return true
  end
end

-- Gives the signal to the oldest wait, or keeps it for the next. One that a wait has given back goes first.
local function post(name, signal, is_given_back)
  for place = inbox_of(name).front, inbox_of(name).back do
    local named = get(K.work, place_field(name, place))
    if named and offer(named, signal) then
      return
    end
  end
  local inbox = inbox_of(name)
  if is_given_back then inbox.first = inbox.first - 1 else inbox.last = inbox.last + 1 end
  put(K.data, signal_field(name, is_given_back and inbox.first or inbox.last), signal)
  save_inbox(name, inbox)
end

local function give_back(wait)
  local signal = get_text(K.data, wait.value)
  put(K.data, wait.value, false)
  wait.value = nil
  close_wait(wait, 'dropped')
  post(wait.name, signal, true)
end
