-- Lists the steps of this step's role that came before it and have not landed, and adds it to them.
-- It was `told` of if a step that had it in its list has landed.
-- keys: receipt memory data work records
-- args: step claim
-- outcomes: listed lost
-- reply: steps told
--#include transition
--#include claim
--#include step
--#include unlanded

return transition(function()
  even_when_full()
  local step, earlier = claimed_step(), {}
  if not step then
    return { outcome = 'lost' }
  elseif not is_unlanded(step) then
    step.replay.told, step.replay.asked, step.replay.history = step.replay.asked, true, true
    save_step(step)
    list_as_unlanded(step)
  end
  for _, listed in ipairs(unlanded(step.role)) do
    if listed.id == step.id then
      break
    end
    earlier[#earlier + 1] = listed
  end
  return { outcome = 'listed', steps = earlier[1] and earlier, told = step.replay.told }
end)
