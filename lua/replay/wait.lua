-- Brings Redis and an attempt up to date on its waits. The handler has given up on those in `drops`, perhaps
-- `for_good`. Each of `asks` is opened, or looked at again: it is for the signal `name`, for a child of `role`, or else
-- only for its `timeout`. With `again`, one that has failed or timed out begins anew. In a fork, a signal may
-- come from the lists of its `precedents`.
-- `waits` has their records. `ended` has a page of those that the step's log names after line `heard`, with values.
-- keys: receipt memory data work records due runs counts changes ready lines attention stops
-- args: step claim roles asks drops heard deepest events_kept
-- args: reads? untrusted? journal? taken? pin_head? saw_items? request?
-- blobs: texts...
-- outcomes: waits moved lost over_budget
-- reply: ns why waits ended ends now wake
--#include transition
--#include claim
--#include new_step
--#include children
--#include page
--#include again
--#include precedents

local no_room -- why the run cannot have another child

local function may_start_child(step, outer)
  no_room = passes_budget(step.run, 1, 1) or ((outer.depth or 0) >= A.deepest
    and 'its children are nested more than ' .. A.deepest .. ' deep. End the recursion, or raise Limits(depth=).')
  return not no_room
end

local function start_child(step, wait, ask, outer)
  local id, run = next_id(), change_run(step.run)
  local child = { id = id, role = ask.role, run = step.run, from = step.id, carry = ask.inherited,
    branch = { id = id, index = step.replay.called or 0, awaited = true, child = id, tolerant = true } }
  step.replay.called = child.branch.index + 1
  create_step(child, B.texts(ask.text))
  put(K.work, 'branch:' .. id, { run = step.run, open = 1, parent = step.id, wait = wait.number,
    within = child_of(step), depth = (outer.depth or 0) + 1, listed = child.listed,
    kept = keeps_history(run) or nil })
  put(K.counts, child.role, '1')
  run.children, step.replay.children = (run.children or 0) + 1, step.replay.children or child.listed
  wait.child, wait.spoke = id, nil
end

-- Returns false if the run has no room for it.
local function await_child(step, wait, ask)
  local outer = child_of(step) and get(K.work, 'branch:' .. child_of(step)) or {}
  local branch = wait.child and get(K.work, 'branch:' .. wait.child)
  if branch then
    for _, id in ipairs(ask.again and branch.dead or {}) do
      if (find_step(id) or {}).dead then revive(find_step(id)) end
    end
    review(step.run, branch.listed)
  elseif may_start_child(step, outer) then
    start_child(step, wait, ask, outer)
    branch = get(K.work, 'branch:' .. wait.child)
  else
    return false
  end
  if branch.open > 0 then
    wait.state, wait.error, wait.value = 'open', nil, nil
    branch.till = (wait.till or outer.till) and math.min(wait.till or math.huge, outer.till or math.huge)
    put(K.work, 'branch:' .. wait.child, branch)
    if wait.till then
      set_timer(overdue_timer(wait.child), wait.till)
    end
  end
  return true
end

local function await_signal(step, wait, ask)
  local inbox = inbox_of(wait.name)
  if ask.text then
    if not wait.question then
      local run = change_run(step.run)
      run.events_kept = A.events_kept
      wait.question = step.run .. '-' .. add_event(step.run, run, 'question 0\n' .. B.texts(ask.text), step.id)
    end
    put(K.work, 'question:' .. wait.question, { step = step.id, number = wait.number, name = wait.name })
    list_question(step, wait)
    attend(question_item(wait), 'question') -- unless a signal is waiting for it
  end
  local earlier = ask.precedents and inbox.first > inbox.last and earlier_signal(ask.precedents)
  if earlier then
    hand_signal(wait, earlier)
  elseif inbox.first <= inbox.last then
    local field = signal_field(wait.name, inbox.first)
    hand_signal(wait, get_text(K.data, field))
    put(K.data, field, false)
    inbox.first = inbox.first + 1
  else
    inbox.back = inbox.back + 1
    wait.state, wait.place = 'open', inbox.back
    put(K.work, place_field(wait.name, wait.place), { step = step.id, number = wait.number })
  end
  save_inbox(wait.name, inbox)
end

local function ask_for(step, ask)
  local wait, ends = get(K.work, wait_field(step.id, ask.number)), step.replay.ends
  local is_new_round = wait and wait.round ~= step.replay.round
  local restarts = is_new_round and ask.again
  wait = wait or { step = step.id, number = ask.number, name = ask.name, state = 'dropped' }
  if restarts or (not wait.till and wait.state == 'dropped') then
    wait.till = ask.timeout and now() + ask.timeout
  end
  if restarts and wait.state == 'timed_out' then
    wait.state, wait.question = 'dropped', nil
  end
  wait.round = step.replay.round
  if ask.role and (wait.state == 'dropped' or restarts or (is_new_round and wait.state == 'open')) then
    if not await_child(step, wait, ask) then
      return
    end
  elseif wait.state == 'dropped' and wait.name then
    await_signal(step, wait, ask)
  elseif wait.state == 'dropped' then
    wait.state = 'open'
  end
  if wait.state == 'open' and wait.till and wait.till <= now() then
    time_out(wait)
  elseif wait.state ~= 'open' and step.replay.ends == ends then
    log_end(wait) -- the log is how the caller gets its value
  end
  save_wait(wait)
  return wait
end

-- A child is only halted at first: what cancelled its call may yet fail the attempt, and a retry would want it.
local function drop(step, wait, for_good)
  if wait.state == 'offered' and not wait.replied then
    give_back(wait)
  elseif wait.state == 'open' then
    close_wait(wait, 'dropped')
    review(step.run, wait.child and get(K.work, 'branch:' .. wait.child).listed)
  end
  if for_good and wait.child and wait.state == 'dropped' then
    discard_child(wait)
  end
  return wait
end

return transition(function()
  even_when_full()
  local refusal = pin_reads()
  if refusal then
    return refusal
  end
  local step, waits = claimed_step(), {}
  if step.replay.spent and not A.drops[1] then
    return { outcome = 'over_budget', why = step.replay.spent }
  end
  for _, dropped in ipairs(A.drops) do
    local wait = get(K.work, wait_field(step.id, dropped.number))
    waits[#waits + 1] = wait and drop(step, wait, dropped.for_good) or nil
  end
  step.replay.waits = true
  for _, ask in ipairs(A.asks) do
    local wait = ask_for(step, ask)
    if not wait then
      return { outcome = 'over_budget', why = no_room }
    end
    waits[#waits + 1] = wait
  end
  return { outcome = 'waits', waits = waits[1] and waits }
end, function(reply)
  local step = reply.outcome == 'waits' and claimed_step()
  if not step then
    return reply.outcome == 'waits' and { '{"outcome":"lost"}' }
  end
  reply.ends, reply.now = step.replay.ends or 0, now()
  local ended = page_of(reply.ends - A.heard, function(index)
    local number = redis.call('HGET', K.data, numbered_field('ended', step.id, A.heard + index))
    local field = wait_field(step.id, tonumber(number))
    local record = redis.call('HGET', K.work, field)
    local value = decode_record(record, field).value
    return { record, value and redis.call('HGET', K.data, value) or false }
  end)
  return { cjson.encode(reply), 'ended', ended }
end)
