-- Lists a page of the namespaces that have a log, whether or not they still have a head.
-- keys: data
-- args: cursor
-- outcomes: page
-- reply: cursor names
--#include call

local page = redis.call('HSCAN', K.data, A.cursor, 'MATCH', '[1f]*', 'COUNT', 300)
local names = {}
for index = 1, #page[2], 2 do
  names[#names + 1] = page[2][index]:match('^1:(.+)$') or page[2][index]:match('^floor:(.+)$')
end
return { cjson.encode({ outcome = 'page', cursor = page[1] }), 'names', names }
