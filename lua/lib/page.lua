-- Reading stored values a page at a time, so that no call takes long or has a huge reply.

local PAGE_ROWS, PAGE_BYTES = 500, 1048576

local function bytes_in(row)
  local kind, size = type(row), 0
  for index = 1, kind == 'table' and #row or 0 do
    size = size + bytes_in(row[index])
  end
  return kind == 'string' and #row or size
end

-- The rows that `read` gives for 1, 2 and so on up to `count`, until it gives nil or the page is full.
-- A row is a stored value, false for one that is missing, or a list of those and numbers.
local function page_of(count, read)
  local rows, size = {}, 0
  for number = 1, math.min(count, PAGE_ROWS) do
    local row = read(number)
    if row == nil then
      break
    end
    rows[number], size = row, size + bytes_in(row)
    if size > PAGE_BYTES then
      break
    end
  end
  return rows
end
