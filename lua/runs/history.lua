-- Reads a page of a run's steps, from its number `first` to `last` or its end. Each comes with its record if it is
-- unfinished, its record in the history if not, and its input, result, errors and last traceback.
-- keys: data work records
-- args: run first last?
-- outcomes: steps missing
-- reply: run steps
--#include past
--#include page

local run = find_run(A.run)
if not run then
  return { '{"outcome":"missing"}' }
end

local function value(field)
  return redis.call('HGET', K.data, field)
end

local steps = page_of(math.min((A.last or run.steps) - A.first + 1, 100), function(index)
  local number = A.first + index - 1
  local id, raw = value(listing_field(A.run, number)), value(past_field(A.run, number))
  local past = raw and decode_record(raw, past_field(A.run, number))
  id = past and past.id or id
  if not id then
    return { false, false, false, false, false, false }
  end
  local result = past and past.returned
    and (value('output:' .. id) or value(past.branch and branch_result_field(past.branch.id) or 'result:' .. A.run))
  return { redis.call('HGET', K.work, 'step:' .. id), raw, value('input:' .. id), result or false,
    value('errors:' .. id), value('traceback:' .. id) }
end)
return { cjson.encode({ outcome = 'steps', run = run }), 'steps', steps }
