-- Removes a page of the history of a run that ended long enough ago, or with `early` at any time.
-- keys: receipt memory data work records due archiving
-- args: run early?
-- outcomes: forgotten more kept
-- reply: wake
--#include transition
--#include past
--#include unlanded
--#include arguments
--#include expiry

local room = 250

-- Returns whether all of it has gone.
local function forget_step(past)
  while room > 0 and (past.journal or 0) > 0 do
    local entry = forget_memo(past.id, past.journal)
    if entry and entry.key then
      forget_call(entry)
    elseif entry and entry.over and entry.over.value and not entry.over.child then
      put(K.data, entry.over.value, false)
    end
    put(K.data, numbered_field('journal', past.id, past.journal), false)
    past.journal, room = past.journal - 1, room - (entry and entry.key and 3 or 1)
  end
  if (past.journal or 0) == 0 then
    forget_values(past, past.failed)
    put(K.data, 'output:' .. past.id, false)
    return true
  end
end

return transition(function()
  even_when_full()
  local run = find_task() and find_run(A.run)
  local due = run and run.past and not run.open and history_ends(run)
  local expires = due and history_kept(run) > 0 and find_task().expires
  if expires and expires <= now() + 1000 and is_archived() then -- it is to go with its task
    due = math.max(due, now() + 60000)
  end
  if not due or not (due <= now() or A.early) then
    set_timer(history_timer(A.run), due)
    return { outcome = 'kept' }
  end
  local number = run.forgetting or 1
  while room > 0 and number <= run.steps do
    local field = past_field(A.run, number)
    local past = get(K.data, field)
    if past and get(K.work, 'remains:' .. past.id) then
      set_timer(history_timer(A.run), now() + 1000) -- its journal is still being put in order
      return { outcome = 'kept' }
    elseif not past or is_unlanded(past) then
      number = number + 1
    elseif forget_step(past) then
      put(K.data, field, false)
      number = number + 1
    else
      put(K.data, field, past)
    end
    room = room - 2
  end
  run.forgotten, run.answered, run.forgetting = true, nil, number <= run.steps and number or nil
  put(K.records, 'run:' .. A.run, run)
  set_timer(history_timer(A.run), run.forgetting and now())
  return { outcome = run.forgetting and 'more' or 'forgotten' }
end)
