-- An effect's record. In a step it is a field of the task; under a business key, the keys `records` and `data`
-- are one hash of its own.
--
--   pending -> approved or denied;  (none), approved, failed -> running -> done, failed or unknown
--   unknown -> done or failed when settled, or running again if the tool is idempotent
--#include waiters
--#include lapses
--#include attention

local EFFECT, ARGUMENTS, RESULT = 'effect:' .. A.key, 'arguments:' .. A.key, 'result:' .. A.key
local STARTED = { running = true, done = true, unknown = true }
local CLOSED = { done = true, failed = true, denied = true }

local function find_effect()
  local effect = get(K.records, EFFECT)
  local kept_till = effect and effect.keep and redis.call('ZSCORE', K.lapses, lapse_name(K.records))
  if kept_till and tonumber(kept_till) <= now() then -- and no sweep has come yet
    redis.call('UNLINK', K.records)
    redis.call('ZREM', K.lapses, lapse_name(K.records))
    T.loaded[K.records], effect = nil, false
  elseif effect and effect.state == 'running' and effect.till <= now() then
    effect.state, effect.changed, effect.error = 'unknown', effect.till, 'its caller stopped renewing the lease'
  elseif effect and effect.state == 'pending' and effect.request.till and effect.request.till <= now() then
    effect.state, effect.changed, effect.request.timed_out = 'denied', effect.request.till, true
    effect.decided, effect.denials = { by = 'ask_timeout', reason = 'nobody decided in time' }, effect.denials or {}
    effect.denials[effect.args] = { by = effect.decided.by, reason = effect.decided.reason }
  end
  return effect
end

-- The step whose request it is, or was.
local function asker_of(effect)
  return effect.request and effect.request.asker
end

-- An erasure holds each time the effect closes, until a person has given it a new result.
local function carry_out_erasure(effect)
  if effect.erasure and effect.erasure ~= 'answered' then
    effect.erasure, effect.error = 'done', nil -- an error can quote either
    put(K.data, ARGUMENTS, false)
    put(K.data, RESULT, false)
  end
end

-- In the set of open effects, a score is when to look at it again, or else this and when it last changed.
local NO_TIME = 1e13
local RECONCILERS_HAVE = 60000 -- after the effect has settled, before a person is asked

local function next_look(effect)
  local overdue = effect.state == 'unknown' and effect.settle and effect.changed + effect.settle + RECONCILERS_HAVE
  return (effect.state == 'running' and effect.till) or (effect.state == 'pending' and effect.request.till)
    or (overdue and overdue > now() and overdue)
end

-- Each request and each run of its tool is another item.
local function attend_to_effect(effect)
  local is_doubt = effect.duplicate or (effect.state == 'unknown' and not effect.idempotent and not next_look(effect))
  local kind = (effect.state == 'pending' and 'approval') or (is_doubt and 'doubt')
  local attended = kind and kind .. (effect.owner or effect.args:sub(1, 16)) or nil
  if attended ~= effect.attended then
    effect.attended = attended
    attend(effect_item(effect), kind)
  end
end

-- Effects that may need a person are listed as open. Only the others expire.
local function save_effect(effect)
  put(K.records, EFFECT, effect)
  attend_to_effect(effect)
  local closed = CLOSED[effect.state] or (effect.state == 'unknown' and effect.idempotent)
  if closed and not effect.duplicate and not has_conflicts(effect) then
    carry_out_erasure(effect)
    later('ZREM', K.open, effect.address)
    if effect.keep then lapse(K.records, effect.keep) end
  else
    later('ZADD', K.open, next_look(effect) or NO_TIME + effect.changed, effect.address)
    if effect.keep then lapse(K.records) end
  end
end

-- Returns a reply that names the round of waiters that is `released`, for the caller to wake.
local function set_state(effect, state, outcome)
  local reply = { outcome = outcome or state }
  effect.state, effect.changed = state, now()
  if state ~= 'unknown' and state ~= 'pending' then
    reply.released = end_round(effect)
  end
  save_effect(effect)
  return reply
end

local function answer_with_effect(reply)
  local effect = find_effect()
  reply.effect, reply.now = effect or nil, now()
  local result = effect and effect.state == 'done' and redis.call('HGET', K.data, RESULT)
  return { cjson.encode(reply), 'result', result }
end
