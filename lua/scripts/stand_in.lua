-- Runs one function of a client's library as a script, for when the library cannot be wrapped in place.
--   name     The function's name, in lower case.
--   api      The `redis` that lua/scripts/prelude.lua has made.
--   use      Gives the library's code its `redis`.
--   library  Runs the library's code.
local name, api, use, library = ...
local wanted

local function register(first, callback)
  local given = { function_name = first, callback = callback }
  for option, value in pairs(callback and {} or first) do given[string.lower(option)] = value end
  if string.lower(given.function_name) == name then wanted = given.callback end
end

use(setmetatable({ register_function = register }, { __index = api }))
library()
use(api)
return wanted(KEYS, ARGV)
