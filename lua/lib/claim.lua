-- A running step may act only while its claim holds. A.step and A.claim name the attempt that is speaking.
--#include fields
--#include namespace
--#include journal
--#include requests
--#include stopped

-- What only reads for a step checks this too, since the call may have reached a primary that has been replaced.
local function held_step()
  local step = find_task() and get(K.work, step_field(A.step))
  return step and step.running and step.running.claim == A.claim and live(step)
end

local function claimed_step()
  local step = held_step()
  return step and not is_called_off(step) and step
end

-- An attempt's calls can overtake each other.
local function is_outdated(step, number, text)
  local stored = journal_entry(step.id, number)
  local entry = stored and cjson.decode(text)
  return entry and entry.by == stored.by and entry.change < stored.change
end

-- A.journal has the entries that are new or changed, by number; only the step's claimant numbers them. A.taken has the
-- waits whose signals the handler has been given. With A.pin_head, a replay sees the role's own namespace as it is now.
local function note_progress(step)
  local replay, name = step.replay, step.running.ns
  for number, text in pairs(A.journal or {}) do
    if not is_outdated(step, number, text) then
      put(K.data, numbered_field('journal', step.id, number), text)
    end
    replay.journal = math.max(replay.journal or 0, tonumber(number))
  end
  for _, number in ipairs(A.taken or {}) do
    local wait = get(K.work, wait_field(step.id, number))
    wait.state = 'done'
    put(K.work, wait_field(step.id, number), wait)
  end
  replay.saw_items = A.saw_items or replay.saw_items
  if A.pin_head and name then
    replay.pins = replay.pins or {}
    replay.pins[name] = replay.pins[name] or namespace(name).rev
  end
end

-- From its first effect or memo on, a step keeps the revisions it has read. Returns a refusal, or nothing.
local function pin_reads()
  local step = claimed_step()
  if not step then
    return { outcome = 'lost' }
  end
  local moved = first_moved(A.reads)
  if moved then
    return { outcome = 'moved', ns = moved }
  end
  for _, read in ipairs(A.reads or {}) do
    step.replay.pins = step.replay.pins or {}
    step.replay.pins[read.ns] = read.rev
  end
  step.replay.untrusted = A.untrusted or step.replay.untrusted
  note_progress(step)
  if A.request then
    add_request(step, A.request)
  end
  put(K.work, step_field(step.id), step)
end
