-- A step's journal: a numbered entry for each of its memos, calls and waits. The step's record holds only the highest
-- number, so that an entry costs the same however many came before it.
--#include changes
--#include fields

-- `kind` is journal, for an entry; said, for the last event of a memo or a tool; or ended, for a line of the log of
-- the step's waits.
local function numbered_field(kind, step_id, number)
  return ('%s:%d:%d'):format(kind, step_id, tonumber(number))
end

local function memo_field(step_id, name)
  return 'memo:' .. step_id .. ':' .. name
end

-- Nothing, if it is damaged.
local function journal_entry(step_id, number)
  local readable, entry = pcall(get, K.data, numbered_field('journal', step_id, number))
  return readable and (type(entry) == 'string' and cjson.decode(entry) or entry) -- text, if this call has brought it
end

local function forget_memo(step_id, number)
  local entry = journal_entry(step_id, number)
  if entry and entry.memo then
    put(K.data, memo_field(step_id, entry.memo), false)
  end
  return entry
end
