-- A run's history. A step that goes leaves a short record in its place, and keeps its input and its journal.
--#include step
--#include journal

local ERRORS_KEPT = 20

local function past_field(run_id, number)
  return ('past:%s:%d'):format(run_id, number)
end

local function branch_result_field(id)
  return 'returned:' .. id
end

local function note_failed_attempt(step, failure)
  if step.replay.history then
    local errors = get(K.data, 'errors:' .. step.id) or {}
    errors[#errors + 1] = { error = failure, at = now() }
    put(K.data, 'errors:' .. step.id, { unpack(errors, math.max(#errors - ERRORS_KEPT + 1, 1)) })
  end
end

-- What a branch was given and what it gave. They outlast it if it is `kept`, and then go with its first step.
local function forget_branch(id)
  put(K.data, branch_result_field(id), false)
  put(K.data, 'branched:' .. id, false)
  if not find_step(id) then
    put(K.data, input_field(id), false)
  end
end

-- All but its journal. `step` is one that has gone, or its record in the history.
local function forget_values(step, has_errors)
  local is_first = step.branch and step.branch.id == step.id
  local branch = is_first and get(K.work, 'branch:' .. step.id)
  if branch then -- its join or its parent still needs them
    branch.kept = nil
    put(K.work, 'branch:' .. step.id, branch)
  elseif is_first then
    forget_branch(step.id)
  else
    put(K.data, input_field(step.id), false)
  end
  if has_errors then
    put(K.data, 'traceback:' .. step.id, false)
    put(K.data, 'errors:' .. step.id, false)
  end
end

local function may_keep(step)
  local branch = step.branch and get(K.work, 'branch:' .. step.branch.id)
  return keeps_history(find_run(step.run)) and (not branch or branch.kept)
end

local function may_have_errors(step)
  return (step.attempts.error or step.attempts.crashes > 0 or step.replay.round) and true
end

local function keep_step(step, has_landed)
  local attempts, replay, branch = step.attempts, step.replay, step.branch
  change_run(step.run).past = true
  put(K.data, past_field(step.run, step.listed), {
    id = step.id, role = step.role, from = step.from, carry = step.carry, span = step.span, outbox = step.outbox,
    branch = branch and { id = branch.id, index = branch.index }, returned = step.returned,
    started = attempts.started, as_of = attempts.as_of, ended = now(), cancelled = not has_landed or nil,
    failed = may_have_errors(step), journal = replay.journal, untrusted = replay.untrusted,
  })
end
