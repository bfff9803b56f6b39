-- Reads a page of a step's journal, from entry `first` to `last`, for its history. Each entry comes with the record of
-- its wait or of its effect in the task, what it was given, and its arguments.
-- keys: data work records
-- args: step first last
-- outcomes: calls
-- reply: now calls
--#include journal
--#include events
--#include page

local function value(field)
  return field and redis.call('HGET', K.data, field) or false
end

local calls = page_of(A.last - A.first + 1, function(index)
  local field = numbered_field('journal', A.step, A.first + index - 1)
  local raw = value(field)
  local entry = raw and decode_record(raw, field) or {}
  if entry.wait then
    field = wait_field(A.step, A.first + index - 1)
    local record = redis.call('HGET', K.work, field)
    local wait = record and decode_record(record, field) or entry.over or {}
    local arguments = wait.child and value(input_field(wait.child)) or question_of(wait)
    return { raw, record, value(wait.value), arguments or false }
  elseif entry.key and not entry.business then
    local record = redis.call('HGET', K.records, 'effect:' .. entry.key)
    return { raw, record, value('result:' .. entry.key), value('arguments:' .. entry.key) }
  end
  return { raw, false, value(entry.memo and memo_field(A.step, entry.memo)), false }
end)
return { cjson.encode({ outcome = 'calls', now = now() }), 'calls', calls }
