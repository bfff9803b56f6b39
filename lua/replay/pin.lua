-- Checks a step's claim and its reads, and pins them. With `memo`, also looks that value up, after storing `value`
-- unless one is there. With `layout`, pins that prompt layout for the task unless one is there.
-- `business` is the key of an effect that the step is about to claim.
-- keys: receipt memory data work records
-- args: step claim reads? untrusted? journal? taken? pin_head? saw_items? request?
-- args: memo? layout? business?
-- blobs: value?
-- outcomes: pinned moved lost
-- reply: ns layout value
--#include transition
--#include claim

local field = A.memo and memo_field(A.step, A.memo)

return transition(function()
  even_when_full()
  local refusal = pin_reads()
  if refusal then
    return refusal
  end
  local step, task = claimed_step(), find_task()
  if B.value and redis.call('HEXISTS', K.data, field) == 0 then
    put(K.data, field, B.value)
  end
  if A.business then
    note_business_effect(A.business)
  end
  if A.layout then
    task.layouts = task.layouts or {}
    task.layouts[step.role] = task.layouts[step.role] or A.layout
    save_task(task)
  end
  return { outcome = 'pinned', layout = A.layout and task.layouts[step.role] }
end, function(reply)
  if reply.outcome == 'pinned' and not claimed_step() then
    return { '{"outcome":"lost"}' }
  end
  return { cjson.encode(reply), 'value', field and redis.call('HGET', K.data, field) or false }
end)
