-- Runs one call of a client's script that involves packed keys. Returns { reply }, or nil once the
-- keys are plain and Redis can run it.
local commands = require('commands.table')
local context = require('context')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local KEYLESS_ARITY = { SCAN = -2, KEYS = 2, DBSIZE = 1, RANDOMKEY = 1, SWAPDB = 3 }
local SET_REPLIES = { SMEMBERS = true, SINTER = true, SUNION = true, SDIFF = true, SPOP = true }

-- Redis's error if this script may not run the command now, as when it is read-only or Redis is full.
-- A write that changes nothing, and that Redis treats the same way, finds out.
local function denialOf(name, key)
  local isRewritten = commands.handlers[name] and name ~= 'SORT'
  local write, flags = commands.writes[name], {}
  if isRewritten and not write then return nil end
  for _, flag in ipairs(isRewritten and {} or redis.call('COMMAND', 'INFO', name)[1][3]) do flags[flag.ok] = true end
  local scratch = names.scratch(names.placeOf(key))
  local verdict
  if flags.denyoom or write and write.grows then
    verdict = redis.pcall('SET', scratch, '', 'XX')
  elseif flags.write or write then
    verdict = redis.pcall('DEL', scratch)
  end
  return context.isError(verdict) and verdict or nil
end

-- A reply as a script that has called redis.setresp(3) would get it.
local function inResp3(argv, reply)
  if type(reply) ~= 'table' or reply.err or reply.ok then return reply or nil end
  local name, items = argv[1], {}
  local paired = name == 'HGETALL' or name == 'HRANDFIELD' and argv[4]
  for at = 1, #reply, paired and 2 or 1 do
    if name == 'HGETALL' or SET_REPLIES[name] then
      items[reply[at]] = not paired or reply[at + 1]
    else
      items[paired and (at + 1) / 2 or at] = paired and { reply[at], reply[at + 1] } or reply[at] or nil
    end
  end
  return name == 'HGETALL' and { map = items } or SET_REPLIES[name] and { set = items } or items
end

local function unpackAll(argv, named)
  for _, key in ipairs(named) do keys.unpack(key) end
  -- MOVE and COPY may write a key of another database.
  local key, db = argv[2], argv[1] == 'MOVE' and argv[3]
  for at = 4, argv[1] == 'COPY' and #argv or 0 do
    if string.upper(argv[at]) == 'DB' then key, db = argv[3], argv[at + 1] end
  end
  if db then stores.inDatabase(db, function() keys.unpack(key) end) end
end

local function run(argv, named)
  local name = argv[1]
  local arity = KEYLESS_ARITY[name]
  if arity then
    if #argv ~= arity and (arity > 0 or #argv < -arity) then return nil end
    if context.settings.clustered then context.refuse('on a Cluster, a script cannot run ' .. name) end
    return commands.run(argv)
  end
  if not named[1] then return nil end
  local denial = denialOf(name, named[1])
  if denial then return denial end
  local unpacks = not commands.handlers[name] or name == 'SORT_RO' and keys.locate(named[1], namespaces.of(named[1])) == 'head'
  if unpacks and denialOf('DEL', named[1]) then
    context.refuse(name .. ' needs its keys unpacked, which a read-only script cannot do')
  end
  if commands.handlers[name] then return commands.run(argv, namespaces.of(named[1])) end
  unpackAll(argv, named)
end

return function(argv, named, protocol)
  local reply = context.attempt(run, argv, named)
  stores.saveAll()
  if protocol == 3 and reply ~= nil then return { inResp3(argv, reply) } end
  return reply ~= nil and { reply } or nil
end
