-- The index of runs by role, group and tag: a sorted set in the order of its members' text, one for each label.
--#include changes

-- `command` is ZADD or ZREM.
local function index_labels(command, run_id, run)
  local labels, words = { 'role=' .. run.role, run.group and 'group=' .. run.group }, {}
  for name, value in pairs(run.tags or {}) do
    labels[#labels + 1] = 'tag ' .. name .. '=' .. value
  end
  for _, label in ipairs(labels) do
    words[#words + 1] = command == 'ZADD' and 0 or nil
    words[#words + 1] = #label .. ':' .. label .. (':%013d:'):format(run.created) .. run_id .. ':' .. A.task
  end
  later(command, K.labels, unpack(words))
end
