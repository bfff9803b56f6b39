-- An effect as a person sees it, and its last decision. That has a field of its own, since each new attempt replaces
-- the effect's record.
--#include effect

local DECISION = 'decision:' .. A.key

local function last_decision()
  return get(K.data, DECISION)
end

-- Not redis.sha1hex, which fakeredis lacks. The modulus keeps each product exact.
local function checksum(text)
  local sum = 0
  for at = 1, #text do
    sum = (sum * 257 + text:byte(at)) % 999999999989
  end
  return string.format('%012.0f', sum)
end

-- Changes with each attempt and each decision, and with anything else that a person would judge it by. It is worked
-- out rather than stored, so it costs a claim nothing.
local function version_of(effect)
  local parts = { has_conflicts(effect) and effect.waiting.changes or nil }
  local function add(value)
    parts[#parts + 1] = tostring(value)
  end
  for _, name in ipairs({ 'args', 'state', 'changed', 'runs', 'owner' }) do
    add(effect[name])
  end
  add(asker_of(effect))
  add(effect.decided and effect.decided.by)
  add(effect.duplicate)
  add(effect.erasure)
  add((last_decision() or {}).number)
  return checksum(table.concat(parts, '\n'))
end

local function note_decision(on_version)
  local number = (last_decision() or { number = 0 }).number + 1
  put(K.data, DECISION,
    { number = number, on = on_version, args = A.args, verdict = A.verdict, by = A.by, reason = A.reason, at = now() })
end

local function answer_in_full(reply)
  local effect = find_effect()
  reply.version, reply.decision = effect and version_of(effect) or nil, effect and last_decision() or nil
  local answer = answer_with_effect(reply)
  table.insert(answer, 'arguments')
  table.insert(answer, redis.call('HGET', K.data, ARGUMENTS))
  return answer
end
