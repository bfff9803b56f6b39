-- The call itself: its arguments, and the server's clock.

local A = cjson.decode(ARGV[1])

local clock
local function now()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock
end

-- Nothing is written until a script has decided, so this error leaves the store as it was.
local function decode_record(raw, field)
  local ok, record = pcall(cjson.decode, raw)
  if not ok or type(record) ~= 'table' then
    error('DAMAGED <' .. field .. '>')
  end
  return record
end
