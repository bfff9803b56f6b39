-- Puts a page of a restored task's runs, effects and dead letters into its partition's indexes, timers and counts.
-- The task's record says how far it has got: `listing` in its records, and then `counting` in its work.
-- keys: receipt memory data work records due runs open counts changes ready lines
-- outcomes: listed more
--#include transition
--#include step
--#include expiry

local function list_record(kind, id, record)
  if kind == 'run' and not record.open then
    record.restored = now()
    later('ZADD', K.runs, 'NX', RUN_RANK[record.state] + record.changed, id .. ':' .. A.task)
    put(K.counts, record.role, '1')
    set_timer(events_timer(id), record.events and now() + record.events_kept)
    T.runs[id] = record -- which stores it, and sets the timer of its history
  elseif kind == 'effect' and is_unsettled(cjson.encode(record)) then
    later('ZADD', K.open, 'NX', record.changed, record.address)
  end
end

-- Dead letters that a join has done without, and their halted children.
local function list_work(kind, id, record)
  if kind == 'step' and record.uncounted then
    record.uncounted = nil
    tally(record, 1)
    save_step(record)
    set_timer(step_timer(record.id, record.role), record.till)
  elseif kind == 'remains' then
    set_timer(remains_timer(id), now())
  end
end

return transition(function()
  even_when_full()
  local task = find_task() or {}
  local key, list, cursor = K.records, list_record, 'listing'
  if not task.listing then
    key, list, cursor = K.work, list_work, 'counting'
  end
  local page = task[cursor] and redis.call('HSCAN', key, task[cursor], 'COUNT', 100)
  for index = 1, page and #page[2] or 0, 2 do
    local readable, record = pcall(cjson.decode, page[2][index + 1])
    if readable and type(record) == 'table' then
      local kind, id = page[2][index]:match('^(%a+):(.*)$')
      list(kind, id, record)
    end
  end
  if page then
    task[cursor] = tonumber(page[1]) ~= 0 and tostring(page[1]) or nil
    task.counting = cursor == 'listing' and '0' or task.counting
    save_task(task)
  end
  set_timer(restored_timer(), task.counting and now() + 5000)
  return { outcome = task.counting and 'more' or 'listed' }
end)
