-- A run's events: a numbered field each, holding `<step> <previous> <kind> <owner>`, a newline and JSON. `previous`
-- is the number of that owner's last event, so that a replay reads only those of what it runs again. In a step's
-- first event, `<step>` is followed by `/<id>` for each child that the step is part of.
--#include changes

local function event_field(run_id, number)
  return 'event:' .. run_id .. ':' .. number
end

-- `text` starts with the kind. An event of the run itself has no step. Returns the event's number.
local function add_event(run_id, run, text, step_id, previous)
  run.events, T.new_events = (run.events or 0) + 1, T.new_events or {}
  T.new_events[run_id] = true
  put(K.data, event_field(run_id, run.events), (step_id or 0) .. ' ' .. (previous or 0) .. ' ' .. text)
  return run.events
end

-- What a wait has asked, for as long as its event lasts.
local function question_of(wait)
  local event = wait.question and get_text(K.data, event_field(wait.question:match('^(.*)-(%d+)$')))
  return event and event:match('\n(.*)') or wait.asked
end

-- Wakes the run's readers. It is only a hint: they read the run itself, and look again now and then regardless.
local function tell_readers(run_id)
  later('XADD', K.changes, 'MAXLEN', '~', 1000, '*', 'run', run_id .. ':' .. A.task)
  later('PEXPIRE', K.changes, 60000)
end
