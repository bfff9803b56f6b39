-- Scans a page of a task's records, from `cursor` on. Of its runs, and of its effects, it tells how many the page has,
-- which are open or damaged, and the `most` newest of the others that have changed `since` that kind's time.
-- keys: records
-- args: cursor most since
-- outcomes: scanned
-- reply: cursor runs effects
--#include call

local CLOSED = { done = true, denied = true, failed = true }

local function is_open(kind, record)
  return record.open or (kind == 'effect' and (not CLOSED[record.state] or record.duplicate or record.waiting))
end

local cursor, fields = unpack(redis.call('HSCAN', K.records, A.cursor, 'COUNT', 300))
local found = { run = { 0, {}, {} }, effect = { 0, {}, {} } }
for at = 1, #fields, 2 do
  local kind, name = fields[at]:match('^(%a+):(.*)$')
  local of_kind = found[kind]
  if of_kind then
    of_kind[1] = of_kind[1] + 1
    local is_json, record = pcall(cjson.decode, fields[at + 1])
    if not (is_json and type(record) == 'table' and type(record.changed) == 'number') or is_open(kind, record) then
      table.insert(of_kind[2], name)
    elseif record.changed >= A.since[kind] then
      table.insert(of_kind[3], { record.changed, name })
    end
  end
end
for _, of_kind in pairs(found) do
  table.sort(of_kind[3], function(a, b) return a[1] > b[1] or (a[1] == b[1] and a[2] > b[2]) end)
  while #of_kind[3] > A.most do table.remove(of_kind[3]) end
end
return { cjson.encode({ outcome = 'scanned', cursor = cursor }), 'runs', found.run, 'effects', found.effect }
