-- Gives a signal to the oldest wait for its `name`, or keeps it for the next. With `reply_to` it is only for the wait
-- that asked that question, and with `wait` only for the one that a person saw: {step, number, version}.
-- A `key` that has been used is not used again.
-- If no wait took it, `kept` is how many signals of that name the task now holds.
-- keys: receipt memory data work records due tasks runs counts changes ready lines attention
-- args: name most key? reply_to? wait? retention?
-- blobs: signal
-- outcomes: sent duplicate full unasked deleting
-- reply: kept wake
--#include new_work
--#include inbox

-- A retry opens a wait again under its number, and a task that is made anew uses its steps' ids again.
local function offer_if_as_seen(seen)
  local wait, step = get(K.work, wait_field(seen.step, seen.number)), find_step(seen.step)
  return wait and step and wait.state == 'open' and wait.name == A.name
    and seen.version == (wait.question or step.run .. '/' .. (wait.round or 0))
    and offer(wait, B.signal, wait.question and true)
end

return new_work(function()
  local inbox, used = inbox_of(A.name), A.key and 'signalled:' .. A.key
  if being_deleted() then
    return { outcome = 'deleting' }
  elseif used and redis.call('HEXISTS', K.data, used) == 1 then
    return { outcome = 'duplicate' }
  elseif A.wait then
    if not offer_if_as_seen(A.wait) then
      return { outcome = 'unasked' }
    end
  elseif A.reply_to then
    local question = get(K.work, 'question:' .. A.reply_to)
    if not (question and question.name == A.name and offer(question, B.signal, true)) then
      return { outcome = 'unasked' }
    end
  elseif inbox.last - inbox.first + 1 >= A.most then
    return { outcome = 'full' }
  else
    post(A.name, B.signal)
  end
  if used then
    put(K.data, used, '1')
  end
  touch(ensure_task(), true)
  inbox = inbox_of(A.name)
  return { outcome = 'sent', kept = not (A.reply_to or A.wait) and inbox.last - inbox.first + 1 or 0 }
end)
