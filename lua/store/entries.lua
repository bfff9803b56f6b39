-- Reads fields of a task's data, such as entries, stopping early once the page is large.
-- keys: data
-- args: fields
-- outcomes: entries
-- reply: values
--#include call
--#include page

local values = page_of(#A.fields, function(index)
  return redis.call('HGET', K.data, A.fields[index])
end)
return { '{"outcome":"entries"}', 'values', values }
