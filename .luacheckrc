std = "lua51"
max_line_length = 110

-- What Redis gives to a function library.
read_globals = { "redis", "bit", "cjson", "cmsgpack", "struct" }
