-- A task that is forked or restored is first written to a draft: four hashes beside its own, which nobody reads, and
-- which lapse unless they are renewed or take its place. A.beside names them.
--#include lapses

local DRAFT = { unpack(KEYS, #KEYS - #(A.roles or {}) - #A.beside + 1, #KEYS - #(A.roles or {})) }

local function has_lapsed()
  return tonumber(redis.call('ZSCORE', K.lapses, A.beside[1]) or 0) <= now()
end
