-- A step's states, and the lanes that keep steps in order. A lane is a linked list; only its first step is
-- queued, running, paused, parked or blocked.
--
--   delayed -> waiting (held, behind a blocked step) -> queued -> running -> landed, and removed
--   running -> paused (a retry, a lock), parked (a wait) or blocked (a person) -> queued
--   running -> dead, which leaves the lane
--
-- What holds only in one state is in a part of the record named after that state, such as `step.running`.
--#include namespace
--#include run
--#include offers
--#include attention

local COUNTS_AS = {
  delayed = 'live', waiting = 'live', queued = 'live', running = 'live', paused = 'live', parked = 'live',
  blocked = 'blocked', held = 'blocked', dead = 'dead',
}

local function find_step(id)
  return id and get(K.work, step_field(id))
end

local function save_step(step)
  put(K.work, step_field(step.id), step)
end

-- A step that waits only for children leaves it to them to say whether its run is running or blocked.
local function counts_as(step)
  local is_left_out = step.halted or (step.dead and step.dead.tolerated) or (step.parked and step.parked.for_children)
  return not is_left_out and COUNTS_AS[step.state]
end

local function recount(step, before)
  local after = counts_as(step)
  if before ~= after then
    local run = change_run(step.run)
    if before then run[before] = run[before] - 1 end
    if after then run[after] = run[after] + 1 end
  end
end

-- A step's questions are a list, from the newest, in which each wait names an earlier one. The caller saves both.
local function list_question(step, wait)
  if not wait.earlier then
    local last = step.replay.question and get(K.work, wait_field(step.id, step.replay.question))
    wait.earlier = last and (last.state == 'done' and last.earlier or last.number) or 0 -- so a long chat's stays short
    step.replay.question = wait.number
  end
end

local function attend_to_questions(step, kind)
  local wait = step.replay.question and get(K.work, wait_field(step.id, step.replay.question))
  while wait do
    if wait.question and wait.state == 'open' then
      attend(question_item(wait), kind, true)
    end
    wait = get(K.work, wait_field(step.id, wait.earlier))
  end
end

-- A step of a halted child keeps its state, but has no say in its run's, and takes no answer.
local function set_halted(step, halted)
  local before = counts_as(step)
  if step.halted ~= halted then
    attend_to_questions(step, not halted and 'question')
  end
  step.halted = halted
  recount(step, before)
  save_step(step)
end

-- Moves a step to a state with its `part`, or out of existence. It gets a timer if `till` is given.
local function move(step, state, till, part)
  local before, had_timer = counts_as(step), step.till or step.queued
  if step.parked and step.parked.cut_off then
    change_run(step.run) -- whose reason it may be
  end
  if step.attention and (step.dead or not (state == 'queued' or state == 'running' or state == 'blocked')) then
    attend_to_step(step, nil) -- one that only looks again whether it is still blocked stays the same item
  end
  if step.state then
    leave_queue(step)
    tally(step, -1)
    step[step.state] = nil
  end
  step.state, step.till = state, till
  if state then
    tally(step, 1)
    step[state] = part
    if step.dead or step.blocked then attend_to_step(step, attention_for(step)) end
  end
  if till or had_timer then
    set_timer(step_timer(step.id, step.role), till)
  end
  recount(step, before)
  put(K.work, step_field(step.id), state and step or false)
end

local function enqueue(step)
  move(step, 'queued')
  T.enqueued[#T.enqueued + 1] = step
end

local function lane_field(step)
  local within = (step.outbox and '>' .. step.outbox.task) or (step.branch and step.branch.id) or ''
  return 'lane:' .. step.role .. ':' .. within
end

local function enter_lane(step)
  local lane = get(K.work, lane_field(step))
  local last = lane and find_step(lane.last)
  put(K.work, lane_field(step), { last = step.id })
  if last then
    last.next, step.previous = step.id, last.id
    save_step(last)
    move(step, COUNTS_AS[last.state] == 'blocked' and 'held' or 'waiting')
  else
    enqueue(step)
  end
end

-- The steps behind a blocked one cannot go on either, and their runs should say so.
local function set_followers(step, state)
  local follower = find_step(step.next)
  while follower and follower.state ~= state do
    move(follower, state)
    follower = find_step(follower.next)
  end
end

local function unblock(step)
  set_followers(step, 'waiting')
  enqueue(step)
end

local function leave_lane(step)
  if step.state == 'delayed' or step.state == 'dead' then
    return
  elseif step.state == 'blocked' then
    set_followers(step, 'waiting')
  end
  local previous, follower = find_step(step.previous), find_step(step.next)
  if previous then
    previous.next = step.next
    save_step(previous)
  end
  if not follower then
    put(K.work, lane_field(step), previous and { last = previous.id } or false)
  else
    follower.previous = step.previous
    if previous then save_step(follower) else enqueue(follower) end
  end
  step.previous, step.next = nil, nil
end

-- A script may touch only the queues it declared. A step for any other gets a timer that is due at once.
table.insert(finishers, 1, function()
  for _, step in ipairs(T.enqueued) do
    if step.state == 'queued' and not step.queued then
      local run, name = find_run(step.run), step_timer(step.id, step.role)
      if not QUEUE[step.role] then
        move(step, 'paused', now())
        name_to_wake(name)
      elseif run.priority then
        step.queued = join_line(step.role, name, run.priority, run.group or '')
        later(make_offer, step.role, run.priority)
      else
        step.queued = { message = redis.call('XADD', QUEUE[step.role], '*', 'step', name) }
        later(make_offer, step.role)
      end
    end
  end
end)
