-- The steps that an effect has blocked. Each has a field, so one more costs the same however many there are; the
-- effect's own record has only a summary, `waiting`. A.waiter names the step that is speaking.
--
-- Steps wait in rounds: ending a round releases all who came in it. One that came with other arguments, or with a call
-- that may or may not be this effect, is a conflict until a person rules. Rulings are listed in the summary, and each
-- waiter takes up the first that came after its conflict and applies to it:
--
--   same   it takes this effect's result
--   new    its disputed call is an effect of its own; this does not apply to other arguments under the same key
--   void   the effect will run again, so there is nothing to conflict with
--#include changes

-- An effect inside a step can block only that step.
local function waiter_field()
  return 'waiter:' .. A.key .. (A.task == '' and ':' .. A.waiter or '')
end

local function has_conflicts(effect)
  return effect.waiting and effect.waiting.mismatches + effect.waiting.disputes > 0
end

local function find_waiter(effect)
  local waiter = A.waiter and effect.waiting and get(K.records, waiter_field()) or { step = A.waiter }
  local conflict = waiter.conflict
  local rulings = conflict and effect.waiting.rulings or {}
  for number = (conflict and conflict.rulings_before or 0) + 1, #rulings do
    if rulings[number] == 'same' then
      waiter.admitted = true
    elseif rulings[number] == 'new' and conflict.call then
      waiter.distinct = waiter.distinct or {}
      waiter.distinct[conflict.call] = true
    end
    if rulings[number] ~= 'new' or conflict.call then
      waiter.conflict = nil
      break
    end
  end
  if A.incarnation and (waiter.incarnation or A.incarnation) ~= A.incarnation then
    waiter.admitted, waiter.distinct = nil, nil -- that was ruled for a deleted task of the same name
  end
  waiter.incarnation = A.incarnation or waiter.incarnation
  return waiter
end

local function count_conflict(effect, conflict, change)
  if conflict then
    local waiting, kind = effect.waiting, conflict.call and 'disputes' or 'mismatches'
    waiting[kind], waiting.changes = waiting[kind] + change, waiting.changes + 1
  end
end

-- A `conflict` is {call} for a disputed call, and {} for other arguments.
local function add_waiter(effect, conflict)
  if not A.waiter then
    return
  end
  effect.waiting = effect.waiting or { round = 0, mismatches = 0, disputes = 0, changes = 0 }
  local waiter = find_waiter(effect)
  if conflict and not (waiter.conflict and waiter.conflict.call == conflict.call) then
    count_conflict(effect, waiter.conflict, -1)
    count_conflict(effect, conflict, 1)
    waiter.conflict, conflict.rulings_before = conflict, #(effect.waiting.rulings or {})
  end
  waiter.round, effect.waiting.anyone = effect.waiting.round, true
  put(K.records, waiter_field(), waiter)
end

-- Returns whether it had a conflict. What was ruled about it stays, for a dead letter that is sent round again.
local function remove_waiter(effect)
  local waiter = find_waiter(effect)
  local conflict = waiter.conflict
  if waiter.round then
    count_conflict(effect, conflict, -1)
    waiter.conflict, waiter.round = nil, nil
    put(K.records, waiter_field(), (waiter.admitted or waiter.distinct) and waiter or false)
  end
  return conflict ~= nil
end

local function is_waiting(effect)
  return effect.waiting and find_waiter(effect).round == effect.waiting.round
end

-- Returns its number, if anyone was waiting in it.
local function end_round(effect)
  local waiting = effect.waiting
  if waiting and waiting.anyone then
    waiting.round, waiting.anyone = waiting.round + 1, nil
    return waiting.round - 1
  end
end

local function rule_on_conflicts(effect, ruling)
  if has_conflicts(effect) then
    local waiting = effect.waiting
    waiting.rulings = waiting.rulings or {}
    table.insert(waiting.rulings, ruling)
    waiting.mismatches, waiting.disputes = ruling == 'new' and waiting.mismatches or 0, 0
  end
end
