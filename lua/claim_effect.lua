-- The dedupe claim: set-if-absent, with an owner, a lease and the hash of the arguments. Inside a step it also
-- checks the step's lease and pins its reads.
-- keys: receipt memory data work records open
-- args: key, effect (the new record), lease, ask?, waiter?, and for a step: step, claim, reads?, untrusted?
-- blob: the arguments
-- outcomes: claimed | lapsed | running | done | unknown | mismatch | pending | denied | moved | lost
--#include transition
--#include claim
--#include effect

local STARTED = { running = true, done = true, unknown = true }
local ASKED = { pending = true, approved = true, denied = true }
local new = A.effect

local function wait_on(effect, outcome)
  add_waiter(effect)
  save_effect(effect)
  return { outcome = outcome }
end

local function start(old)
  new.till, new.changed, new.state = now() + A.lease, now(), 'running'
  new.runs, new.by = (old and old.runs or 0) + 1, old and old.state ~= 'failed' and old.by or nil
  if not old then
    redis.call('HSETNX', K.records, EFFECT, cjson.encode(new))
    fields_of(loaded, K.records)[EFFECT] = new
    later('ZADD', K.open, now(), new.address)
  else
    new.waiters, new.duplicate, new.overruled = old.waiters, old.duplicate, old.overruled
    save_effect(new)
    if old.keep then later('PERSIST', K.records) end
  end
  put(K.data, ARGUMENTS, blob(1))
  return { outcome = 'claimed' }
end

local function ask(old)
  new.state, new.changed, new.owner = 'pending', now(), nil
  if old then
    new.waiters, new.runs, new.overruled = old.waiters, old.runs, old.overruled
    if old.keep then later('PERSIST', K.records) end
  end
  put(K.data, ARGUMENTS, blob(1))
  return wait_on(new, 'pending')
end

return transition(function()
  local refusal = A.step and pin_reads()
  if refusal then
    return refusal
  end
  local old = find_effect()
  local state, same = old and old.state, old and (old.args == new.args or old.also == new.args)
  if STARTED[state] and not same then
    if not A.waiter then
      return { outcome = 'mismatch' }
    end
    old.conflict = new.args
    return wait_on(old, 'mismatch')
  elseif state == 'unknown' and new.idempotent then
    return start(old)
  elseif state == 'unknown' or (state == 'pending' and same) then
    return wait_on(old, state)
  elseif STARTED[state] or (state == 'denied' and same) then
    return { outcome = state }
  elseif state == 'approved' and same then
    return start(old)
  elseif A.ask or ASKED[state] then
    return ask(old)
  end
  return start(old)
end, function(reply)
  if reply.outcome ~= 'claimed' then
    return answer_with_effect(reply)
  end
  local effect = find_effect()
  if not (effect and effect.state == 'running' and effect.owner == new.owner and (not A.step or claimed_step())) then
    return { '{"outcome":"lapsed"}' }
  end
end)
