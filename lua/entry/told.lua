-- Sets up the modules in a script, which cannot see the roster. It takes the proxy's argument: what the roster last
-- said, then a space, the database, a space and two letters.
local context = require('context')
local listeners = require('listeners')
local namespaces = require('namespaces')
local upstream = require('upstream')

return function(told)
  local _, settings, served, packing, plainWrites, events = cmsgpack.unpack(told)
  upstream.settings, listeners.plainWrites, listeners.events = settings, plainWrites, events
  context.inScript, context.db = true, tonumber(string.match(string.sub(told, -16), ' (%d+) ..$'))
  for _, pattern in ipairs(packing) do packing[pattern] = true end
  namespaces.set(served, packing)
end
