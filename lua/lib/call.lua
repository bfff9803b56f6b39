-- The call itself: its arguments, and the server's clock.

local A = cjson.decode(ARGV[1])

local server_time, clock
local function now()
  if not clock then
    server_time = redis.call('TIME')
    clock = server_time[1] * 1000 + math.floor(server_time[2] / 1000)
  end
  return clock
end

-- Microseconds, which tell one script from the next. They are text, since cjson keeps only 14 digits.
local function instant()
  now()
  return server_time[1] .. ('00000' .. server_time[2]):sub(-6)
end

-- Nothing is written until a script has decided, so this error leaves the store as it was.
local function decode_record(raw, field)
  local ok, record = pcall(cjson.decode, raw)
  if not ok or type(record) ~= 'table' then
    error('DAMAGED <' .. field .. '>')
  end
  return record
end
