-- Sets up the modules in a script, which cannot see the roster. It takes the proxy's argument, a row of MessagePack
-- values: the `scriptContext` of the last heartbeat, a map about this run, and whether its declared keys may be packed.
-- Returns the map, which src/rewrite/scripts/told.ts describes.
local context = require('context')
local listeners = require('listeners')
local namespaces = require('namespaces')
local upstream = require('upstream')

return function(told)
  local _, _, settings, served, packing, plainWrites, events, run = cmsgpack.unpack(told)
  upstream.settings, listeners.plainWrites, listeners.events = settings, plainWrites, events
  context.inScript, context.db = true, run.db
  for _, pattern in ipairs(packing) do packing[pattern] = true end
  namespaces.set(served, packing)
  return run
end
