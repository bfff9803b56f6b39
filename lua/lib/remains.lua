-- Clears away the waits of a step that has gone, and its journal, or all of that which its history does not need. One
-- call does only so much, and a timer the rest.
--#include children
--#include arguments

local room, WAIT_COSTS = 250, 4
local FOR_REPLAYS = {
  'asked', 'ended', 'at', 'by', 'change', 'attempt', 'aside', 'loose', 'args', 'count', 'kept', 'about',
}

local function remove_wait(wait, is_kept)
  if wait.child then
    discard_child(wait)
  elseif wait.state == 'offered' and not wait.replied then
    give_back(wait)
  elseif wait.value and not is_kept then
    put(K.data, wait.value, false)
  elseif wait.state == 'open' then
    close_wait(wait, 'dropped')
  end
  put(K.work, wait_field(wait.step, wait.number), false)
end

-- Of an effect under a business key only a reference is left, since an erasure would not reach a copy.
local function for_history(entry, wait)
  for _, name in ipairs(FOR_REPLAYS) do
    entry[name] = nil
  end
  entry.failure = not entry.business and entry.failure or nil
  entry.inside, entry.shown = entry.inside ~= 0 and entry.inside or nil, entry.failure and entry.shown
  entry.over = wait and { state = wait.state, ended = wait.ended, child = wait.child, error = wait.error,
    value = wait.value, untrusted = wait.untrusted, asked = question_of(wait) } or nil
  return entry
end

-- `left` is what the step had as its `replay`. The newest go first, so that signals are given back in their order.
-- Returns whether all has gone.
local function clear_remains(id, left)
  while room > 0 and left.journal > 0 do
    local entry = (left.kept and journal_entry or forget_memo)(id, left.journal)
    local wait = left.waits and not (entry and not entry.wait) and get(K.work, wait_field(id, left.journal))
    if wait then
      remove_wait(wait, left.kept and entry)
    elseif left.spoke then
      put(K.data, numbered_field('said', id, left.journal), false)
    end
    if entry and entry.key and left.history and not left.kept then
      forget_call(entry)
    end
    put(K.data, numbered_field('journal', id, left.journal), left.kept and entry and for_history(entry, wait) or false)
    left.journal, room = left.journal - 1, room - (wait and WAIT_COSTS or 1)
  end
  while room > 0 and (left.ends or 0) > 0 do
    put(K.data, numbered_field('ended', id, left.ends), false)
    left.ends, room = left.ends - 1, room - 0.25
  end
  return left.journal + (left.ends or 0) == 0
end

local function clear_journal(step, is_kept)
  step.replay.kept = is_kept or nil
  if step.replay.journal and not clear_remains(step.id, step.replay) then
    put(K.work, 'remains:' .. step.id, step.replay)
    set_timer(remains_timer(step.id), now())
    name_to_wake(remains_timer(step.id))
    review(step.run, step.replay.children)
  end
end
