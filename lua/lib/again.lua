-- A step goes round again.
--#include children

-- Sends a dead letter round again. A child that is still awaited waits for it once more.
local function revive(step)
  local has_failed = child_of(step) and step.branch.id == step.branch.child and not step.branch.awaited
  local child = has_failed and get(K.work, 'branch:' .. step.branch.id)
  if child then
    step.branch.awaited, child.open = true, child.open + 1
    child.error = child.error ~= step.attempts.error and child.error or nil
    for _, id in ipairs(child.dead or {}) do
      local other = id ~= step.id and find_step(id)
      child.error = child.error or (other and other.dead and other.attempts.error) or nil
    end
    put(K.work, 'branch:' .. step.branch.id, child)
  end
  step.replay.spent = nil
  step.attempts.failures, step.attempts.crashes, step.replay.round = 0, 0, (step.replay.round or 0) + 1
  enter_lane(step)
end

-- The step's next attempt forgets its "memos", or "all" that it may. Until it asks for its children, they are halted.
local function start_afresh(step, forgets)
  local replay = step.replay
  replay.afresh, replay.pins, replay.round = replay.afresh == 'all' and 'all' or forgets, nil, (replay.round or 0) + 1
  replay.saw_items = nil
  review(step.run, replay.children)
  save_step(step)
end
