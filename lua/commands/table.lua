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

local function impatient(handler)
  return function(...) return require('commands.impatience').run(handler, ...) end
end

local function following(handler)
  return function(...) return require('commands.followers')(handler, ...) end
end

local handlers = setmetatable({}, { __index = function(known, name)
  local handler = string.sub(name, 1, 1) == '=' and require('commands.natives').carried
  handler = handler or string.sub(name, 1, 1) == '?' and impatient(known[string.sub(name, 2)])
  handler = handler or string.sub(name, 1, 1) == '+' and following(known[string.sub(name, 2)])
  handler = handler or string.find(name, '^B?Z') and require('commands.zsets.table')[name]
  handler = handler or name == 'SORT_RO' and require('commands.sort').SORT_RO
  for _, module in ipairs(MODULES) do handler = handler or module()[name] or false end
  known[name] = handler
  return handler
end })

return { handlers = handlers }
