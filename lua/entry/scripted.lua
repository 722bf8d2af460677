-- Runs one call of a client's script that involves packed keys. Returns its reply, or nil once the
-- keys are plain and Redis can run it.
local commands = require('commands.table')
local context = require('context')
local keys = require('storage.keys')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local KEYLESS_ARITY = { SCAN = -2, KEYS = 2, DBSIZE = 1, RANDOMKEY = 1, SWAPDB = 3 }

-- MOVE and COPY may write a key of another database.
local function unpackElsewhere(argv)
  local key, db = argv[2], argv[1] == 'MOVE' and argv[3]
  for at = 4, argv[1] == 'COPY' and #argv or 0 do
    if string.upper(argv[at]) == 'DB' then key, db = argv[3], argv[at + 1] end
  end
  if db then stores.inDatabase(db, function() keys.unpack(key) end) end
end

local function run(argv, named, protocol)
  local arity = KEYLESS_ARITY[argv[1]]
  if arity then
    if #argv ~= arity and (arity > 0 or #argv < -arity) then return nil end
    if context.settings.clustered then context.refuse('on a Cluster, a script cannot run ' .. argv[1]) end
    return commands.run(argv)
  end
  if not named[1] then return nil end
  if commands.handlers[argv[1]] and (protocol == 2 or string.find(argv[1], '^SORT')) then
    return commands.run(argv, namespaces.of(named[1]))
  end
  for _, key in ipairs(named) do keys.unpack(key) end
  unpackElsewhere(argv)
end

return function(argv, named, protocol)
  local reply = context.attempt(run, argv, named, protocol)
  stores.saveAll()
  return reply
end
