-- A step's journal: a numbered entry for each of its memos and calls. The step's record holds only the highest
-- number, so that an entry costs the same however many came before it.
--#include changes

local function journal_field(step_id, number)
  return 'journal:' .. step_id .. ':' .. number
end

local function memo_field(step_id, name)
  return 'memo:' .. step_id .. ':' .. name
end

-- A.journal has the entries that are new or changed, by number. Only the step's claimant numbers them.
local function write_journal(step)
  for number, entry in pairs(A.journal or {}) do
    put(K.data, journal_field(step.id, number), entry)
    step.replay.journal = math.max(step.replay.journal or 0, tonumber(number))
  end
end

-- Forgets memos, caught exceptions and pinned reads. With `keep_calls` the entries stay, so that no effect is repeated.
local function clear_journal(step, keep_calls)
  for number = 1, step.replay.journal or 0 do
    local field = journal_field(step.id, number)
    local readable, entry = pcall(get, K.data, field)
    entry = readable and entry
    if entry and entry.memo then
      put(K.data, memo_field(step.id, entry.memo), false)
    end
    if entry and keep_calls then
      entry.failure, entry.cancelled, entry.loose = nil, nil, entry.wait and true
    end
    put(K.data, field, keep_calls and entry or false)
  end
  step.replay.pins = nil
end
