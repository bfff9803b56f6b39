-- Reads an effect's record, its result, its arguments and its last decision, and whether it still blocks the step
-- `waiter`.
-- keys: data records lapses
-- args: waiter?
-- outcomes: effect
-- reply: effect now result arguments version decision waiting
--#include decision

local effect = A.waiter and find_effect()
return answer_in_full({ outcome = 'effect', waiting = effect and is_waiting(effect) and true or nil })
