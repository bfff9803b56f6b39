-- Clears away the journal and the waits of a step that has gone. One call does only so much, and a timer the rest.
--#include children
--#include journal

local room, WAIT_COSTS = 250, 4

local function remove_wait(wait)
  if wait.child then
    discard_child(wait)
  elseif wait.state == 'offered' and not wait.replied then
    give_back(wait)
  elseif wait.value then
    put(K.data, wait.value, false)
  elseif wait.state == 'open' then
    close_wait(wait, 'dropped')
  end
  put(K.work, wait_field(wait.step, wait.number), false)
end

-- `left` is what the step had as its `replay`. The newest go first, so that signals are given back in their order.
-- Returns whether all has gone.
local function clear_remains(id, left)
  while room > 0 and left.journal > 0 do
    local entry = forget_memo(id, left.journal)
    local wait = left.waits and not (entry and not entry.wait) and get(K.work, wait_field(id, left.journal))
    if wait then
      remove_wait(wait)
    elseif left.spoke then
      put(K.data, numbered_field('said', id, left.journal), false)
    end
    put(K.data, numbered_field('journal', id, left.journal), false)
    left.journal, room = left.journal - 1, room - (wait and WAIT_COSTS or 1)
  end
  while room > 0 and (left.ends or 0) > 0 do
    put(K.data, numbered_field('ended', id, left.ends), false)
    left.ends, room = left.ends - 1, room - 0.25
  end
  return left.journal + (left.ends or 0) == 0
end

local function clear_journal(step)
  if step.replay.journal and not clear_remains(step.id, step.replay) then
    put(K.work, 'remains:' .. step.id, step.replay)
    set_timer(remains_timer(step.id), now())
    name_to_wake(remains_timer(step.id))
    review(step.run, step.replay.children)
  end
end
