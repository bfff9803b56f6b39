-- A run's events: a numbered field each, holding `<step> <previous> <kind> <owner>`, a newline and JSON. `previous`
-- is the number of that owner's last event, so that a replay reads only those of what it runs again. In a step's
-- first event, `<step>` is followed by `/<id>` for each child that the step is part of.
--#include changes

local function event_field(run_id, number)
  return ('event:%s:%d'):format(run_id, number)
end

-- `text` starts with the kind. An event of the run itself has no step. Returns the event's number.
local function add_event(run_id, run, text, speaker, previous)
  run.events, T.new_events = (run.events or 0) + 1, T.new_events or {}
  T.new_events[run_id] = true
  put(K.data, event_field(run_id, run.events), ('%s %d '):format(speaker or '0', previous or 0) .. text)
  return run.events
end

-- What a wait has asked, for as long as its event lasts.
local function question_of(wait)
  local event = wait.question and get_text(K.data, event_field(wait.question:match('^(.*)-(%d+)$')))
  return event and event:match('\n(.*)') or wait.asked
end

-- It is only a hint: whoever is woken reads what is stored, and looks again now and then regardless.
local function hint(stream, topic)
  later('XADD', stream, 'MAXLEN', '~', '1000', '*', 'of', topic)
  later('PEXPIRE', stream, '60000')
end

local function tell_readers(run_id)
  hint(K.changes, run_id .. ':' .. A.task)
end

-- Some of the task's running steps may no longer act. Their workers find out which by renewing them.
local function tell_workers()
  if not T.told_workers then
    T.told_workers = true
    hint(K.stops, A.task)
  end
end
