-- A person's or a reconciler's word on an effect: `verdict` is approved, denied, applied or not_applied.
-- So that it falls on nothing else, `args` is the start of the hash of the arguments they saw, `expect` the version
-- they saw, and `owner` the run that a reconciler was asked about. With `replace`, the result replaces a recorded one
-- that is `nothing`, which is null as it is stored.
-- keys: receipt data records open lapses attention
-- args: args verdict by reason? expect? owner? replace?
-- blobs: result? nothing?
-- outcomes: decided already stale reverses replaced wrong_state missing
-- reply: effect now result arguments version decision released
--#include transition
--#include decision

local function decide(effect, state)
  effect.decided, effect.till = { by = A.by, reason = A.reason }, nil
  return set_state(effect, state, 'decided')
end

local function result()
  return redis.call('HGET', K.data, RESULT) or ''
end

local function resolve(effect)
  if A.verdict == 'not_applied' and effect.state == 'done' and effect.waiting and effect.waiting.disputes > 0 then
    rule_on_conflicts(effect, 'new')
    return set_state(effect, 'done', 'decided')
  end
  if A.verdict == 'not_applied' then
    if effect.state ~= 'unknown' then
      return { outcome = effect.state == 'failed' and 'already' or 'wrong_state' }
    end
    rule_on_conflicts(effect, 'void')
    effect.overruled = effect.overruled or {}
    effect.overruled[effect.owner] = true
    return decide(effect, 'failed')
  end
  local refills = A.replace and effect.state == 'done' and effect.erasure == 'done'
  local troubled = effect.duplicate or has_conflicts(effect) or effect.error or refills
    or (A.replace and result() == B.nothing)
  if effect.state ~= 'unknown' and not (effect.state == 'done' and troubled) then
    return { outcome = effect.state == 'done' and 'already' or 'wrong_state' }
  end
  if A.replace or effect.state == 'unknown' then
    put(K.data, RESULT, B.result)
  end
  rule_on_conflicts(effect, 'same')
  effect.erasure = refills and 'answered' or effect.erasure
  effect.duplicate, effect.error = nil, nil
  return decide(effect, 'done')
end

local function approve_or_deny(effect)
  if effect.state == A.verdict or (A.verdict == 'approved' and effect.decided and effect.owner) then
    return { outcome = 'already' }
  elseif effect.decided and not A.expect and (effect.state == 'approved' or effect.state == 'denied') then
    return { outcome = 'reverses' }
  elseif effect.state == 'pending' or effect.state == 'approved' or effect.state == 'denied' then
    -- Kept by arguments, so that its asker still hears of it after another request has taken this one's place.
    local denials = effect.denials or {}
    denials[effect.args] = A.verdict == 'denied' and { by = A.by, reason = A.reason } or nil
    effect.denials, effect.request.timed_out, effect.request.till = next(denials) and denials, nil, nil
    return decide(effect, A.verdict)
  end
  return { outcome = 'wrong_state' }
end

-- Whoever missed the reply may send the same decision again, later than its receipt answers for. An erased result
-- cannot be compared, and any other would have been erased too.
local function is_repeat(effect)
  local last = last_decision()
  return last and last.on == A.expect and last.args == A.args and last.verdict == A.verdict and last.by == A.by
    and last.reason == A.reason and (not A.replace or effect.erasure == 'done' or result() == B.result)
end

return transition(function()
  even_when_full()
  local effect = find_effect()
  local version = effect and version_of(effect)
  if not effect then
    return { outcome = 'missing' }
  elseif A.expect and A.expect ~= version then
    return { outcome = is_repeat(effect) and 'already' or 'stale' }
  elseif effect.args:sub(1, #A.args) ~= A.args or (A.owner and effect.owner ~= A.owner) then
    return { outcome = 'replaced' }
  end
  local reply = (A.verdict == 'applied' or A.verdict == 'not_applied') and resolve(effect) or approve_or_deny(effect)
  if reply.outcome == 'decided' then
    note_decision(version)
  end
  return reply
end, answer_in_full)
