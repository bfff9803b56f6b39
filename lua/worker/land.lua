-- Lands a step: its write, its result, its follow-ups, its arrival at a join and its acknowledgement.
-- `sends` and `fans` name their inputs by number. With `claimant`, the caller also begins its one follow-up, if that
-- could be queued at once and the admission rule has no say, since no priority or group is involved.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: step claim roles reads? untrusted? journal? taken? write? sends? fans? inherited? drift? retention?
-- args: claimant? grows?
-- blobs: entry? result? inputs...
-- outcomes: landed lost moved over_budget stale busy not_owner faded desync
-- reply: ns why priority group tags new_effects wake begun step drift head synced incarnation entry
--#include batch
--#include claim
--#include write
--#include follow_ups
--#include start

local function is_over_budget(step)
  local steps, branches = #(A.sends or {}), 0
  for _, fan in ipairs(A.fans or {}) do
    steps, branches = steps + #fan.inputs + (fan.join and 1 or 0), branches + #fan.inputs
  end
  return not step.outbox and passes_budget(step.run, steps, branches)
end

-- The `owner`, its run or its branch, has the last result. The step that `answered` before has its own put aside.
local function store_result(step, owner, is_kept)
  if not owner then
    return put(K.data, 'output:' .. step.id, is_kept and B.result or false)
  end
  local field = step.branch and branch_result_field(step.branch.id) or 'result:' .. step.run
  if owner.answered and (owner.kept or not step.branch) then
    put(K.data, 'output:' .. owner.answered, get_text(K.data, field))
  end
  owner.answered = is_kept and step.id or nil
  put(K.data, field, B.result)
end

return transitions(function()
  local step = claimed_step()
  if not step then
    note_incident('lost', A.roles[1], A.write and A.write.ns, A.step)
    return { outcome = 'lost' }
  end
  local moved = first_moved(A.reads)
  if moved then
    return { outcome = 'moved', ns = moved }
  elseif A.write then
    local refusal, name = refusal_of(A.write, A.claim)
    if refusal then
      note_incident(refusal, step.role, name, step.id)
      return { outcome = refusal, ns = name }
    end
  end
  local task, run = find_task(), change_run(step.run)
  local why = is_over_budget(step)
  if why then
    return { outcome = 'over_budget', why = why }
  end

  local branch = step.branch and get(K.work, 'branch:' .. step.branch.id)
  if A.write then
    append(A.write, B.entry)
  end
  if branch then
    distrust_branch(step.branch.id, A.untrusted)
    if A.write then
      branch.entry = entry_field(A.write.ns, A.write.rev + 1)
    end
    branch.returned = B.result and true or branch.returned
    put(K.work, 'branch:' .. step.branch.id, branch)
  end
  if A.drift then
    task.drift = task.drift or {}
    task.drift[step.role] = A.drift
    save_task(task)
  end
  run.landed = run.landed + 1
  touch(task)
  note_progress(step)
  step.returned, step.replay.untrusted = B.result and true or nil, A.untrusted
  local is_kept = remove_step(step, true)
  if B.result then
    store_result(step, branch or (not step.branch and run), is_kept)
  end
  local sent = follow_up(step)
  if step.span then
    remove_branches(step.span)
  end
  end_work(awaiting(step))
  local begun = A.claimant and sent.state == 'queued' and not run.priority and not has_lines(sent.role)
    and not is_paused(sent.role) and start_step(sent, A.claimant)
  return { outcome = 'landed', begun = begun and sent.id or nil }
end, function(reply)
  local step = reply.begun and describe_step(reply, reply.begun, A.claimant)
  local name = step and step.running.ns
  if not step then
    return reply.ns and answer_with_head(reply, reply.ns)
  elseif name and not (A.write and A.write.ns == name) then
    return answer_with_head(reply, name)
  end
  return { cjson.encode(reply) } -- any head it needs is the entry that the caller has just written
end)
