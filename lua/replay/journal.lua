-- Reads a page of a step's journal from entry `first` on. With a memo's entry comes its value; with a call's, the
-- record and the result of its effect, if that is in the task; with a wait's, its record and what it was given.
-- keys: data work records
-- args: step first count
-- outcomes: journal
-- reply: entries
--#include journal
--#include page

local entries = page_of(A.count, function(index)
  local number = A.first + index - 1
  local raw = redis.call('HGET', K.data, journal_field(A.step, number))
  local entry, record, value = raw and decode_record(raw, journal_field(A.step, number)), false, false
  if entry and entry.memo then
    value = redis.call('HGET', K.data, memo_field(A.step, entry.memo))
  elseif entry and entry.wait then
    local field = 'wait:' .. A.step .. ':' .. number
    record = redis.call('HGET', K.work, field)
    field = record and decode_record(record, field).value
    value = field and redis.call('HGET', K.data, field) or false
  elseif entry and entry.key and not entry.business then
    record = redis.call('HGET', K.records, 'effect:' .. entry.key)
    value = redis.call('HGET', K.data, 'result:' .. entry.key)
  end
  return { raw, record, value }
end)
return { '{"outcome":"journal"}', 'entries', entries }
