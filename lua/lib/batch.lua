-- Runs one transition for each of A.members, which are in one partition and share a receipt. In a member's turn, A, B,
-- T and the task's keys in K are its own. One that fails has written nothing and gets no answer. Sent again alone, it
-- gets its error.
--#include transition

-- In records and kilobytes. Past this, the other members are left for another call, so that none takes 10 ms.
local MOST_WORK = 400

-- So that the call writes its members' timers and counts together.
local function add_deferred(whole)
  for name, at in pairs(T.timers) do whole.timers[name] = at end
  for field, change in pairs(T.tallies) do whole.tallies[field] = (whole.tallies[field] or 0) + change end
  for index = 1, #T.commands do whole.commands[#whole.commands + 1] = T.commands[index] end
end

local function decide_and_write(decide)
  local reply = decide()
  write_records(reply)
  return reply
end

local function work_on(answer)
  local work = 0
  for _, fields in pairs(T.changed) do
    for _ in pairs(fields) do work = work + 1 end
  end
  for index = 1, #answer do
    work = work + #(answer[index] or '') / 1000
  end
  return work
end

-- As `transition`, with a list of answers.
local function transitions(decide, answer)
  local members, text = A.members, read_receipt()
  A = members[1]
  if text == ABANDONED then
    return { text }
  elseif not A.grows then -- such a member comes alone
    even_when_full()
  end
  local earlier, replies, answers, whole, work = text and cjson.decode(text), {}, {}, T, 0
  for number = 1, #(earlier or members) do
    A, T = members[number], new_transition()
    bind_member(number, A.blobs)
    local reply, ok = earlier and cjson.decode(earlier[number]), true
    if #members == 1 and not earlier then
      reply = decide_and_write(decide)
    elseif not earlier then
      ok, reply = pcall(decide_and_write, decide)
    end
    if ok and reply then
      add_deferred(whole)
      replies[number] = cjson.encode(reply)
      local answered, more = pcall(answer, reply)
      answers[number] = answered and more or { replies[number] }
    else
      replies[number], answers[number] = 'false', {}
    end
    work = work + work_on(answers[number])
    if work > MOST_WORK and not earlier then
      break
    end
  end
  if not earlier then
    T = whole
    write_deferred()
    write_receipt(cjson.encode(replies))
  end
  return answers
end
