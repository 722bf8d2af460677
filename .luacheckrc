std = "lua51"
max_line_length = 130

-- What Redis gives to a function library and to a script.
read_globals = { "redis", "bit", "cjson", "cmsgpack", "struct", "KEYS", "ARGV" }
