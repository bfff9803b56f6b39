-- Pauses the one role in `roles` in this partition, or without `paused` resumes it.
-- keys: receipt counts ready lines
-- args: roles paused?
-- outcomes: changed unchanged
--#include transition
--#include offers

return transition(function()
  even_when_full()
  local role = A.roles[1]
  local changed = A.paused and redis.call('HSET', K.counts, role .. ':pause', '1')
    or redis.call('HDEL', K.counts, role .. ':pause')
  renew_offer(role, true)
  return { outcome = changed == 1 and 'changed' or 'unchanged' }
end)
