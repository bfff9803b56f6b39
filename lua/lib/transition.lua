-- Makes a script safe to re-send. Each call in flight has a receipt key to itself, and a sequence number
-- that rises each time the client reuses that key, so receipts are bounded by concurrency, not by traffic.
-- The number ends in its nanosecond, so a receipt answers no other call, even one from a copy of the process.
--#include changes

local RESEND_WINDOW = '300000'

-- A server at maxmemory refuses a script at its first write that can take memory, unless it has already written. So a
-- script that frees memory, or moves on work that will, starts with this write that takes none.
local function even_when_full()
  redis.call('PEXPIRE', K.receipt, RESEND_WINDOW)
end

local ABANDONED = '{"outcome":"abandoned"}'

-- The outcome that this call has had already, if any. A straggler's caller has long moved on.
local function read_receipt()
  local receipt = redis.call('GET', K.receipt)
  local gap = receipt and receipt:find(' ', 1, true)
  local ahead = gap and receipt:sub(1, gap - 1) - SEQUENCE or -1
  return (ahead > 0 and ABANDONED) or (ahead == 0 and receipt:sub(gap + 1))
end

local function write_receipt(text)
  redis.call('SET', K.receipt, SEQUENCE .. ' ' .. text, 'PX', RESEND_WINDOW)
end

-- `decide` runs once and returns the outcome. `answer` runs on every delivery, and may add to it what is
-- too large to keep or has to be checked afresh.
local function transition(decide, answer)
  local text = read_receipt()
  local reply = text and cjson.decode(text)
  if text == ABANDONED then
    return { text }
  elseif not text then
    reply = decide()
    write_records(reply)
    write_deferred()
    text = cjson.encode(reply)
    write_receipt(text)
  end
  return answer and answer(reply) or { text }
end
