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

-- A.journal has the entries that are new or changed, by number; only the step's claimant numbers them. A.taken has the
-- waits whose signals the handler has been given. With A.pin_head, a replay sees the role's own namespace as it is now.
-- A.noted rises with each change to an entry, so a call that a later one has overtaken replaces nothing.
local function note_progress(step)
  local replay, name = step.replay, step.running.ns
  local is_overtaken = A.noted and A.noted < (step.running.noted or 0)
  if A.noted and not is_overtaken then
    step.running.noted = A.noted
  end
  for number, entry in pairs(A.journal or {}) do
    local field = numbered_field('journal', step.id, number)
    if not (is_overtaken and get_text(K.data, field)) then
      put(K.data, field, entry)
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
