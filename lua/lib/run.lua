-- A run's state follows from how many of its steps are live, blocked or dead, and is settled once a script.
--#include task
--#include causes
--#include events
--#include stopped

-- The index of runs is ordered by state, then by when the run entered it.
local RUN_RANK = { running = 0, blocked = 1e13, failed = 2e13, cancelled = 3e13, done = 4e13 }

local function find_run(id)
  return get(K.records, 'run:' .. id)
end

local function history_kept(run)
  return run.history or 86400000
end

local function history_ends(run)
  return math.max(run.changed, run.restored or 0) + history_kept(run)
end

local function keeps_history(run)
  return history_kept(run) > 0 and not is_full
end

-- As a person saw it: it changes with its state, and with each retry.
local function version_of_run(run)
  return ('%s-%d-%d'):format(run.state, run.changed, run.retried or 0)
end

local function change_run(id)
  T.runs[id] = T.runs[id] or find_run(id)
  return T.runs[id]
end

-- A run lists its unfinished steps in the order it got them, a field for each, so that nobody scans its task for them.
local function listing_field(run_id, number)
  return ('listed:%s:%d'):format(run_id, number)
end

-- The ids of a page of them, and the number at which the next page starts.
local function listed_steps(run_id, run, first)
  local fields, ids, last = {}, {}, math.min(first + 99, run and run.steps or 0)
  for number = first, last do
    fields[#fields + 1] = listing_field(run_id, number)
  end
  for _, id in ipairs(#fields > 0 and redis.call('HMGET', K.data, unpack(fields)) or {}) do
    ids[#ids + 1] = id or nil
  end
  return ids, run and last < run.steps and last + 1 or nil
end

-- From here on none of the run's steps can act. The timer sees to it that they are also removed.
local function stop_run(id, state, reason)
  local run = change_run(id)
  run.stopped, run.error = state, reason
  set_timer(run_timer(id), now())
  tell_workers()
end

-- Why that many more steps would pass the run's budget, if they would. Without one of its own, a run has room for wide
-- fan-outs but not for an endless loop.
local function passes_budget(id, steps, branches)
  local run = find_run(id)
  local budget = run.budget or math.min(1000 + 10 * (run.branches + (run.children or 0) + branches), 250000)
  return steps > 0 and run.steps + steps > budget
    and 'it used up its budget of ' .. budget .. ' steps. To go on, give it a larger one: memfence retry --budget N'
end

local function state_of(run)
  return run.stopped or (run.live > 0 and 'running') or (run.blocked > 0 and 'blocked')
    or (run.dead > 0 and 'failed') or 'done'
end

finishers[#finishers + 1] = function()
  for id, run in pairs(T.runs) do
    local state, open = state_of(run), run.live + run.blocked + run.dead > 0
    local was_reconciling = run.reconciling
    if run.causes then
      settle_causes(id, run)
    end
    if run.events and state ~= run.state and state ~= 'running' then
      local is_end = state ~= 'blocked'
      add_event(id, run, (is_end and 'end' or state) .. ' 0\n' .. cjson.encode(is_end and state or run.waiting or ''))
      set_timer(events_timer(id), is_end and now() + run.events_kept)
    end
    local has_new_events = T.new_events and T.new_events[id]
    if run.watched and (has_new_events or state ~= run.state or was_reconciling ~= run.reconciling) then
      tell_readers(id)
    end
    if state ~= run.state then
      run.state, run.changed = state, now()
      later('ZADD', K.runs, RUN_RANK[state] + now(), id .. ':' .. A.task)
      if state == 'done' and run.deadline then
        run.deadline = nil
        set_timer(run_timer(id), nil)
      end
    end
    if open ~= run.open then
      local task = find_task()
      run.open, task.open = open, task.open + (open and 1 or -1)
      save_task(task)
      touch(task)
    end
    if run.past and not open then
      run.forgetting = nil
      set_timer(history_timer(id), history_ends(run))
    end
    put(K.records, 'run:' .. id, run)
  end
end
