-- Takes a deleted task's records out of the partition's queues, timers and indexes, a page at a time.
--#include offers
--#include requests
--#include events
--#include lapses
--#include attention
--#include labels

-- For as long as the effect may last, so that an erasure still finds it.
local function leave_behind(field)
  local keep = redis.call('HGET', K.records, field):match('^kept (%d+)')
  redis.call('HSET', K.left, field, '1')
  if not keep then
    redis.call('HSET', K.left, 'for good', '1')
  end
  lapse(K.left, redis.call('HEXISTS', K.left, 'for good') == 0 and tonumber(keep), true)
end

-- At the first of a step's fields that a page holds, while the list of its requests is whole.
local seen_steps = {}
local function catch_late_requests(step_id)
  if not seen_steps[step_id] then
    seen_steps[step_id] = true
    pcall(function() withdraw_again_later(get(K.work, 'step:' .. step_id) or {}) end) -- a damaged task must go too
  end
end

local function unlist(field, record, erasing, reply)
  local kind, id = field:match('^(%a+):(.*)$')
  if (kind == 'request' or kind == 'step' and record.running) and record.id then
    catch_late_requests(record.id)
  end
  if kind == 'step' and record.role and record.state then
    if record.queued and not QUEUE[record.role] then
      reply.need = record.role
      return false
    end
    tally(record, -1)
    leave_queue(record)
    attend_to_step(record, nil)
    set_timer(step_timer(record.id, record.role), nil)
  elseif kind == 'request' and record.address and not is_in_task(record.address) then
    withdraw(record, record.address)
  elseif kind == 'business' and erasing then
    reply.erase = reply.erase or {}
    table.insert(reply.erase, id)
    return false
  elseif kind == 'business' then
    leave_behind(field)
    forget_later(id)
  elseif kind == 'remains' then
    set_timer(remains_timer(id), nil)
  elseif kind == 'wait' and record.question then
    attend(question_item(record))
  elseif kind == 'wait' and record.child and record.till then
    set_timer(overdue_timer(record.child), nil)
  elseif kind == 'run' then
    later('ZREM', K.runs, id .. ':' .. A.task)
    set_timer(run_timer(id), nil)
    if record.role and record.created then index_labels('ZREM', id, record) end
    if record.events then set_timer(events_timer(id), nil) end
    if record.past then set_timer(history_timer(id), nil) end
    if record.discard_from then set_timer(discard_timer(id), nil) end
    if record.watched and record.open then tell_readers(id) end
  elseif kind == 'effect' and record.address then
    later('ZREM', K.open, record.address)
    if record.attended then attend(effect_item(record)) end
  end
  return true
end

-- Returns whether the hash is now empty.
local function clear_page(key, erasing, reply)
  local page = redis.call('HSCAN', key, A.cursor, 'COUNT', 200)
  for index = 1, #page[2], 2 do
    local ok, record = pcall(cjson.decode, page[2][index + 1])
    if unlist(page[2][index], ok and type(record) == 'table' and record or {}, erasing, reply) then
      redis.call('HDEL', key, page[2][index])
    end
  end
  reply.cursor = page[1]
  return redis.call('EXISTS', key) == 0
end
