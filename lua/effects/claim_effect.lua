-- The dedupe claim: set-if-absent, with an owner, a lease and the hash of the arguments. `effect` is the new record,
-- and `policy` is allow, ask or never. With `step`, it also checks that step's claim and pins its reads.
-- `after` is the untrusted content that the caller has seen, for its approver.
-- keys: receipt memory data work records open lapses attention
-- args: effect lease policy ask_timeout? after? waiter? incarnation?
-- args: step? claim? reads? untrusted? journal? taken? pin_head? saw_items? request?
-- blobs: arguments
-- outcomes: claimed lapsed running held done unknown mismatch pending denied forbidden namesake moved lost
-- reply: effect now result denial ns
--#include new_work
--#include claim
--#include effect

local ASKED = { pending = true, approved = true, denied = true }
local new = A.effect

local function wait_on(effect, outcome, conflict)
  add_waiter(effect, conflict)
  save_effect(effect)
  return { outcome = outcome }
end

local function replace(old, state)
  new.state, new.changed = state, now()
  if old then
    rule_on_conflicts(old, 'void')
    new.waiting, new.duplicate, new.overruled, new.denials = old.waiting, old.duplicate, old.overruled, old.denials
    new.attended = old.attended
    if old.keep then lapse(K.records) end
  end
  put(K.data, ARGUMENTS, B.arguments)
end

local function start(old)
  replace(old, 'running')
  new.till, new.runs = now() + A.lease, (old and old.runs or 0) + 1
  if old then
    new.decided = old.state ~= 'failed' and old.decided and { by = old.decided.by } or nil
    save_effect(new)
  else
    redis.call('HSETNX', K.records, EFFECT, cjson.encode(new))
    fields_of(T.loaded, K.records)[EFFECT] = new
    later('ZADD', K.open, new.till, new.address)
  end
  return { outcome = 'claimed' }
end

local function ask(old)
  replace(old, 'pending')
  new.owner, new.runs = nil, old and old.runs
  new.request = { asker = A.waiter, till = A.ask_timeout and now() + A.ask_timeout, untrusted = A.after }
  return wait_on(new, 'pending')
end

-- What has happened stays happened, whatever the policy says now.
local function already_started(old)
  local admitted = old.state == 'done' and find_waiter(old).admitted
  if old.args ~= new.args and not admitted then
    if not A.waiter then
      return { outcome = 'mismatch' }
    end
    return wait_on(old, 'mismatch', {})
  elseif find_waiter(old).conflict and remove_waiter(old) then
    save_effect(old)
  end
  if old.state ~= 'unknown' then
    return { outcome = old.state }
  end
  return new.idempotent and A.policy ~= 'never' and start(old) or wait_on(old, 'unknown')
end

return new_work(function()
  if A.waiter then -- a step that has begun may finish
    even_when_full()
  end
  if A.step then
    local refusal = pin_reads()
    if refusal then
      return refusal
    end
  end
  local old = find_effect()
  if not old and A.policy == 'allow' then
    return start()
  end
  local state, denial = old and old.state, old and old.denials and old.denials[new.args]
  if state == 'denied' and old.request.till then -- each of its waiters comes back by itself
    old.request.till = nil
    end_round(old)
    save_effect(old)
  end
  local is_held = state == 'approved' and old.request and old.request.holds
  if old and old.of and new.of and old.of ~= new.of and state ~= 'failed' then
    return { outcome = 'namesake' }
  elseif STARTED[state] then
    return already_started(old)
  elseif is_held and asker_of(old) ~= A.waiter then
    return wait_on(old, 'held')
  elseif A.policy == 'never' or denial then
    return { outcome = denial and 'denied' or 'forbidden', denial = denial or nil }
  elseif state == 'pending' or state == 'approved' then
    if old.args == new.args then
      return state == 'approved' and start(old) or wait_on(old, 'pending')
    elseif asker_of(old) and asker_of(old) ~= A.waiter then
      return wait_on(old, 'mismatch') -- or two steps would replace each other's request for ever
    end
  end
  return (A.policy == 'ask' or (ASKED[state] and (old.decided or not is_held))) and ask(old) or start(old)
end, function(reply)
  if reply.outcome ~= 'claimed' then
    return answer_with_effect(reply)
  end
  local effect = find_effect()
  local holds = effect and effect.state == 'running' and effect.owner == new.owner
  if holds and A.step then
    holds = claimed_step()
  end
  return not holds and { '{"outcome":"lapsed"}' }
end)
