-- Records how a tool's run ended: `state` is done, failed, unknown, or approved if it stopped to wait. Then it
-- `holds` its key, having "acted" or only "waited". `effect` is the record as it was claimed.
-- A late success settles its own unknown; after "not applied" it is a duplicate.
-- keys: receipt data records open lapses attention
-- args: effect state error? standalone? untrusted? waiter? unstarted? holds?
-- blobs: result?
-- outcomes: recorded superseded duplicate
-- reply: effect now result released
--#include transition
--#include effect
--#include arguments

local mine = A.effect

local function record(effect, outcome)
  effect.error, effect.till, effect.untrusted = A.error, nil, A.untrusted
  effect.erasure = effect.erasure or mine.erasure
  if A.holds then
    effect.request.holds = A.holds
  elseif A.waiter then
    add_waiter(effect)
  end
  if A.unstarted then
    put(K.data, ARGUMENTS, false) -- the claim may have come after its task's erasure
  elseif A.state == 'done' then
    put(K.data, RESULT, B.result)
    if not needs_arguments(effect) then
      put(K.data, ARGUMENTS, false)
    end
  end
  return set_state(effect, A.state, outcome)
end

return transition(function()
  even_when_full()
  local effect = find_effect()
  if not effect then
    -- A failover lost the claim, or the task was deleted. Under a business key, what happened still matters.
    return A.standalone and A.state ~= 'failed' and record(mine, 'recorded') or { outcome = 'superseded' }
  end
  local unfinished = effect.state == 'running' or effect.state == 'unknown'
  if effect.owner == mine.owner and unfinished then
    return record(effect, 'recorded')
  elseif A.state ~= 'done' then
    return { outcome = 'superseded' }
  elseif effect.overruled and effect.overruled[mine.owner] and not mine.idempotent then
    effect.duplicate = true
    if effect.args == mine.args and not unfinished and effect.state ~= 'done' then
      return record(effect, 'duplicate') -- it has not run again yet, and now never will
    end
    save_effect(effect)
    return { outcome = 'duplicate' }
  elseif effect.args == mine.args and effect.state ~= 'done' and mine.idempotent then
    return record(effect, 'recorded')
  end
  return { outcome = 'superseded' }
end, function(reply)
  if reply.outcome ~= 'recorded' then
    return answer_with_effect(reply)
  end
end)
