-- For the assembled scripts: python -m memfence_redis._store DIR && luacheck DIR
std = "lua51"
read_globals = { "redis", "cjson", "KEYS", "ARGV" }
-- These exist in Lua 5.1, but not inside Redis.
not_globals = { "debug", "dofile", "io", "loadfile", "module", "os", "package", "print", "require" }
max_line_length = 120

-- A script includes whole files from lua/lib/, and need not use all that they define.
ignore = {
  "211", "212/first_blob", "[23][34]1/finishers", "[23][34]1/closers",
  "231/B", "231/vetted", "231/is_full", "231/ARGUMENTS", "231/RESULT",
}
