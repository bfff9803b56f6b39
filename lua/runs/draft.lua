-- Adds fields to a draft, the `first` time to a new one. `fields` has the number of each one's hash, and `words` its
-- name and its value.
-- keys: receipt lapses
-- args: beside fields first?
-- blobs: words...
-- outcomes: drafted lapsed
--#include new_work
--#include drafts

local LASTS = 600000

return new_work(function()
  if not A.first and has_lapsed() then
    return { outcome = 'lapsed' }
  end
  for index, hash in ipairs(A.fields) do
    put(DRAFT[hash], B.words(2 * index - 2), B.words(2 * index - 1))
  end
  for _, key in ipairs(DRAFT) do
    lapse(key, LASTS)
  end
  return { outcome = 'drafted' }
end)
