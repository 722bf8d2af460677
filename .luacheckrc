std = "lua51"
max_line_length = 130

-- What Redis gives to a function library and to a script.
read_globals = { "redis", "bit", "cjson", "cmsgpack", "struct", "KEYS", "ARGV" }

-- What the bundler defines for the prelude.
files["lua/scripts/prelude.lua"] = { read_globals = { "engine", "ON_ONE_KEY", "ON_TWO_WORDS", "WRITES" } }
