-- Makes a script safe to re-send. Each call in flight has a caller's name to itself, and a sequence number that rises
-- each time the client reuses that name, so receipts are bounded by concurrency, not by traffic.
-- The number ends in its nanosecond, so a receipt answers no other call, even one from a copy of the process.
--#include changes

local RESEND_WINDOW = 300000
local CALLER, SEQUENCE = ARGV[2]:match('^(%S+) (%S+)')
local ABANDONED = '{"outcome":"abandoned"}'
local vetted -- when the server was last seen not to evict

-- A server at maxmemory refuses a script at its first write that can take memory, unless it has already written. So a
-- script that frees memory, or moves on work that will, starts with a write that changes nothing of note.
local function even_when_full()
  is_full = not pcall(redis.call, 'HSETNX', K.receipt, 'vetted', '0')
  if is_full then
    redis.call('HDEL', K.receipt, '') -- which takes no memory, and so is never refused
  end
end

-- The outcome that this call has had already, if any. A straggler's caller has long moved on.
local function read_receipt()
  local found = redis.call('HMGET', K.receipt, CALLER, 'vetted')
  local _, gap, number = (found[1] or ''):find('^%d+ (%S+) ')
  local ahead = gap and number - SEQUENCE or -1
  vetted = found[2]
  return (ahead > 0 and ABANDONED) or (ahead == 0 and found[1]:sub(gap + 1))
end

-- `pairs` has names and values. Receipts have no TTL, or a server that evicts could take one that is still needed.
local function remove_old_receipts(pairs)
  for index = 1, #pairs, 2 do
    if tonumber(pairs[index + 1]:match('^%d+') or 0) + RESEND_WINDOW < now() then
      redis.call('HDEL', K.receipt, pairs[index])
    end
  end
end

local function write_receipt(text)
  if redis.call('HSET', K.receipt, CALLER, ('%d %s %s'):format(now(), SEQUENCE, text)) == 1 then
    remove_old_receipts(redis.call('HRANDFIELD', K.receipt, 3, 'WITHVALUES')) -- in a store that nobody sweeps
  end
end

-- `decide` runs once and returns the outcome. `answer` runs on every delivery, and may add to it what is
-- too large to keep or has to be checked afresh. `refusal` may give a reply in place of both.
local function transition(decide, answer, refusal)
  local text = read_receipt()
  local refused = not text and refusal and refusal(vetted)
  local reply = text and cjson.decode(text)
  if refused or text == ABANDONED then
    return { refused or text }
  elseif not text then
    reply = decide()
    write_records(reply)
    write_deferred()
    text = cjson.encode(reply)
    write_receipt(text)
  end
  return answer and answer(reply) or { text }
end
