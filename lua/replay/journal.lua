-- Reads a page of these entries of a step's journal. With a memo's entry comes its value; with a call's, the record and
-- the result of its effect, if that is in the task; with a wait's, its record and what it was given. If the step
-- `spoke`, each also comes with the number of its last event. `ended` has a page of its log, after line `heard`.
-- keys: memory data work records
-- args: step claim numbers spoke? heard?
-- outcomes: journal lost
-- reply: entries ended
--#include claim
--#include page

if not held_step() then
  return { '{"outcome":"lost"}' }
end
local entries = page_of(#A.numbers, function(index)
  local number = A.numbers[index]
  local raw = redis.call('HGET', K.data, numbered_field('journal', A.step, number))
  local entry, record, value = raw and decode_record(raw, numbered_field('journal', A.step, number)), false, false
  if entry and entry.memo then
    value = redis.call('HGET', K.data, memo_field(A.step, entry.memo))
  elseif entry and entry.wait then
    record = redis.call('HGET', K.work, wait_field(A.step, number))
    local field = record and decode_record(record, wait_field(A.step, number)).value
    value = field and redis.call('HGET', K.data, field) or false
  elseif entry and entry.key and not entry.business then
    record = redis.call('HGET', K.records, 'effect:' .. entry.key)
    value = redis.call('HGET', K.data, 'result:' .. entry.key)
  end
  return { raw, record, value, A.spoke and redis.call('HGET', K.data, numbered_field('said', A.step, number)) or false }
end)
local ended = page_of(A.heard and math.huge or 0, function(index)
  return redis.call('HGET', K.data, numbered_field('ended', A.step, A.heard + index)) or nil
end)
return { '{"outcome":"journal"}', 'entries', entries, 'ended', ended }
