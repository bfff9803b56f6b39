-- Gives a worker up to `count` items for its app's hook, under a lease. New items first join the set `notices`, where
-- a member is `<failures> <score> <item>` and a score is when it is next due.
-- keys: receipt attention notices
-- args: count lease
-- outcomes: taken
-- reply: notices
--#include transition
--#include attention

local TOLD = 1e13

return transition(function()
  even_when_full()
  for _, band in pairs(BANDS) do
    local new = redis.call('ZRANGE', K.attention, band, band + TOLD - 1, 'BYSCORE', 'LIMIT', 0, 20, 'WITHSCORES')
    for index = 1, #new, 2 do
      local score = ('%.0f'):format(new[index + 1] + TOLD)
      redis.call('ZADD', K.attention, score, new[index])
      redis.call('ZADD', K.notices, new[index + 1] - band, '0 ' .. score .. ' ' .. new[index])
    end
  end
  local taken = {}
  for _, notice in ipairs(redis.call('ZRANGE', K.notices, 0, now(), 'BYSCORE', 'LIMIT', 0, A.count)) do
    redis.call('ZADD', K.notices, now() + A.lease, notice)
    taken[#taken + 1] = notice
  end
  return { outcome = 'taken', notices = taken[1] and taken }
end)
