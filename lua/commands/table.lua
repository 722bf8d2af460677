-- Finds a command's handler by its name in upper case. A script loads only the modules that it gets to.
local MODULES = {
  function() return require('commands.strings') end,
  function() return require('commands.generic') end,
  function() return require('commands.counters') end,
  function() return require('commands.hashes') end,
  function() return require('commands.sets') end,
  function() return require('commands.lists') end,
  function() return require('commands.ranges') end,
  function() return require('commands.bitfields') end,
  function() return require('commands.keyspace') end,
  function() return require('commands.natives') end,
}

-- The proxy may put a mark before a command's name. By that mark, a function that makes its handler.
local MARKED = {
  ['='] = function() return require('commands.natives').carried end,
  ['?'] = function(known, name)
    local run, handler = require('commands.impatience').run, known[name]
    return function(...) return run(handler, ...) end
  end,
  ['+'] = function(known, name)
    local follow, handler = require('commands.followers'), known[name]
    return function(...) return follow(handler, ...) end
  end,
}

local handlers = setmetatable({}, { __index = function(known, name)
  local marked = MARKED[string.sub(name, 1, 1)]
  local handler = marked and marked(known, string.sub(name, 2))
  handler = handler or string.find(name, '^B?Z') and require('commands.zsets.table')[name]
  handler = handler or name == 'SORT_RO' and require('commands.sort').SORT_RO
  for _, module in ipairs(MODULES) do handler = handler or module()[name] or false end
  known[name] = handler
  return handler
end })

return { handlers = handlers }
