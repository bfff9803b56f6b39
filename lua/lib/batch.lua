-- Runs one transition for each of A.members, which are in one partition and share a receipt. In a member's turn, A, B
-- and the task's keys in K are its own. One that fails has written nothing and gets no answer. Sent again alone, it
-- gets its error.
--#include transition
--#include step

-- In records and kilobytes. Past this, the other members are left for another call, so that none takes 10 ms.
local MOST_WORK = 400

local function start_afresh()
  loaded, changed, timers, to_wake = {}, {}, {}, nil
  tallies, enqueued, changed_runs, has_news = {}, {}, {}, {}
end

local function decide_and_write(decide)
  local reply = decide()
  write_records(reply)
  return reply
end

local function work_on(answer)
  local work = 0
  for _, fields in pairs(changed) do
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
  local earlier, replies, answers, all_timers, work = text and cjson.decode(text), {}, {}, {}, 0
  for number = 1, #(earlier or members) do
    A = members[number]
    bind_member(number, A.blobs)
    start_afresh()
    local reply, ok, commands_before = earlier and cjson.decode(earlier[number]), true, #commands
    if #members == 1 and not earlier then
      reply = decide_and_write(decide)
    elseif not earlier then
      ok, reply = pcall(decide_and_write, decide)
    end
    if ok and reply then
      for name, at in pairs(timers) do all_timers[name] = at end
      replies[number] = cjson.encode(reply)
      local answered, more = pcall(answer, reply)
      answers[number] = answered and more or { replies[number] }
    else
      for index = #commands, commands_before + 1, -1 do commands[index] = nil end
      replies[number], answers[number] = 'false', {}
    end
    work = work + work_on(answers[number])
    if work > MOST_WORK and not earlier then
      break
    end
  end
  if not earlier then
    timers = all_timers
    write_the_rest()
    write_receipt(cjson.encode(replies))
  end
  return answers
end
