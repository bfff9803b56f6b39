-- Puts a page of what a task holds into its partition's indexes: after a restore, which also needs timers and counts,
-- or in a migration, which says to `start`. The task's record says how far it has got: `listing` in its records, and
-- then `counting` in its work.
-- keys: receipt memory data work records due runs open attention labels counts changes ready lines stops
-- args: start?
-- outcomes: indexed more
-- reply: wake
--#include transition
--#include children
--#include expiry
--#include labels

local function index_record(kind, id, record, task)
  if kind == 'run' and RUN_RANK[record.state] then
    index_labels('ZADD', id, record)
    if task.restored and not record.open then
      record.restored = task.restored
      later('ZADD', K.runs, 'NX', RUN_RANK[record.state] + record.changed, id .. ':' .. A.task)
      put(K.counts, record.role, '1')
      set_timer(events_timer(id), record.events and now() + record.events_kept)
      T.runs[id] = record -- which stores it, and sets the timer of its history
    end
  elseif kind == 'effect' and task.restored and is_unsettled(cjson.encode(record)) then
    record.attended = nil
    put(K.records, 'effect:' .. id, record)
    later('ZADD', K.open, now(), record.address) -- to be reviewed
  end
end

local function index_work(kind, id, record)
  if kind == 'step' and record.replay then
    local step = find_step(record.id) -- which one of its waits may have changed
    if step.uncounted then
      step.uncounted = nil
      tally(step, 1)
      set_timer(step_timer(step.id, step.role), step.till)
    end
    step.attention = attention_for(step)
    attend(step_item(step), step.attention, true)
    save_step(step)
    review(step.run, step.dead and step.replay.children) -- which 0.2 did not halt
  elseif kind == 'wait' and record.question and record.state == 'open' and find_step(record.step) then
    local step, wait = find_step(record.step), get(K.work, 'wait:' .. id)
    list_question(step, wait)
    attend(question_item(wait), not step.halted and 'question', true)
    put(K.work, 'wait:' .. id, wait)
    save_step(step)
  elseif kind == 'remains' then
    set_timer(remains_timer(id), now())
  end
end

return transition(function()
  even_when_full()
  local task = find_task() or {}
  task.listing = A.start and task.incarnation and '0' or task.listing
  local key, index_one, cursor = K.records, index_record, 'listing'
  if not task.listing then
    key, index_one, cursor = K.work, index_work, 'counting'
  end
  local page = task[cursor] and redis.call('HSCAN', key, task[cursor], 'COUNT', 100)
  for index = 1, page and #page[2] or 0, 2 do
    local readable, record = pcall(cjson.decode, page[2][index + 1])
    if readable and type(record) == 'table' then
      local kind, id = page[2][index]:match('^(%a+):(.*)$')
      index_one(kind, id, record, task)
    end
  end
  if page then
    task[cursor] = tonumber(page[1]) ~= 0 and tostring(page[1]) or nil
    task.counting = cursor == 'listing' and '0' or task.counting
    task.restored = task.counting and task.restored
    save_task(task)
  end
  set_timer(restored_timer(), task.counting and now() + 5000)
  return { outcome = task.counting and 'more' or 'indexed' }
end)
