-- What needs a person: one item in the set `attention` for each thing. A score is its kind's band and the time at
-- which it arose. Once an app's hook has been given it, it is in the upper half of that band.
--#include changes

local BANDS = { approval = 0, doubt = 2e13, question = 4e13, dead_letter = 6e13, blocked = 8e13 }

-- Without a kind, it is taken off. One that is `known` may be there already.
local function attend(item, kind, known)
  if not kind then
    later('ZREM', K.attention, item)
  elseif known then
    later('ZADD', K.attention, 'NX', BANDS[kind] + now(), item)
  else
    later('ZADD', K.attention, BANDS[kind] + now(), item)
  end
end

local function step_item(step)
  return ('step %d %s'):format(step.id, A.task)
end

local function question_item(wait)
  return ('question %d:%d %s'):format(wait.step, wait.number, A.task)
end

local function effect_item(effect)
  return 'effect ' .. effect.address
end

local function attend_to_step(step, kind)
  if step.attention ~= kind then
    step.attention = kind
    attend(step_item(step), kind)
  end
end

-- A child's failure is its parent's to deal with, and an effect's trouble is its own item.
local function attention_for(step)
  local is_in_a_child = step.branch and step.branch.id == step.branch.child
  return (step.dead and not is_in_a_child and 'dead_letter')
    or (step.blocked and not (step.blocked.explained or step.blocked.reconciling) and 'blocked') or nil
end
