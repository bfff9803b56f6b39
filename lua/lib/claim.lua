-- A running step may act only while its claim holds. A.step and A.claim name the attempt that is speaking.
--#include fields
--#include namespace
--#include journal
--#include requests
--#include stopped

local function held_step()
  local step = find_task() and get(K.work, step_field(A.step))
  return step and step.running and step.running.claim == A.claim and live(step)
end

local function claimed_step()
  local step = held_step()
  return step and not is_called_off(step) and step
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
  write_journal(step)
  if A.request then
    add_request(step, A.request)
  end
  put(K.work, step_field(step.id), step)
end
