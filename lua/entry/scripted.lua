-- Runs one call of a client's script that involves packed keys. Returns { reply }, or nil once the
-- keys are plain and Redis can run it.
local commands = require('commands.table')
local context = require('context')
local errors = require('common.errors')
local exemptions = require('commands.exemptions')
local facts = require('commands.facts')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local keys = require('storage.keys')
local known = require('commands.known')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')
local upstream = require('upstream')

-- These need no key unpacked.
local ON_PACKED = { GET = true, MGET = true, EXISTS = true, TOUCH = true, TYPE = true, TTL = true, PTTL = true,
  EXPIRETIME = true, PEXPIRETIME = true, DEL = true, UNLINK = true, OBJECT = true, MEMORY = true }
local MAX_ENTRIES_AT_ONCE, MAX_BYTES_AT_ONCE = 2000, 2 ^ 20
local SET_REPLIES = { SMEMBERS = true, SINTER = true, SUNION = true, SDIFF = true, SPOP = true }

-- By whether the write may add data. Redis refuses none once it has taken its like from a script.
local isWritable = {}

-- Redis's error if this script may not write now, as when it is read-only or Redis is full.
-- A write that changes nothing, and that Redis treats the same way, finds out.
local function denialOf(key, grows)
  if isWritable[grows] then return nil end
  local scratch = names.scratch(names.placeOf(key))
  local verdict = grows and redis.pcall('SET', scratch, '', 'XX') or not grows and redis.pcall('DEL', scratch)
  isWritable[grows] = not errors.isError(verdict)
  return not isWritable[grows] and verdict or nil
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

local function giveUp(key, shadow)
  local hex = string.gsub(key, '.', function(char) return string.format('%02x', string.byte(char)) end)
  shadow.hasGivenUp = { err = 'SHARDLET-UNPACK ' .. context.db .. ' ' .. hex .. ' ' }
  error(shadow.hasGivenUp)
end

local function isSlowToUnpack(store)
  return stores.count(store) > MAX_ENTRIES_AT_ONCE or (store.state.length or 0) > MAX_BYTES_AT_ONCE
end

-- Call before a key is unpacked. A script that has changed nothing can give up instead, and the proxy unpacks the key and
-- runs it again. It does so if it may not write, or if the key has a big `store`.
local function mayGiveUp(name, key, store, shadow)
  if store and shadow.mayWait and isSlowToUnpack(store) then giveUp(key, shadow) end
  if not denialOf(key, true) then return end
  if shadow.hasPublished then errors.refuse(name .. ' needs its keys unpacked, and this script may not write') end
  giveUp(key, shadow)
end

-- Unpacks a key as far as the command needs, or returns the command's error.
local function prepare(argv, key, shadow)
  local name, form, found = argv[1], keys.locate(key, namespaces.of(key))
  local isHandled = form == 'head' and commands.handlers[name] and not facts[name].reachesFar
  local unpacks = form == 'packed'
  if form == 'head' and not isHandled then
    local failure = facts[name].isListed and exemptions.failureOn(argv, key, found)
    if failure then return failure end
    unpacks = not facts[name].isIn(known.leavesHeads[keys.typeOf(form, found)]) and not exemptions.isOnlyDestination(argv, key)
  end
  local renames = form == 'head' and string.find(name, '^RENAME') and key == argv[2] and key ~= argv[3]
  local upgrades = form == 'head' and not isHandled and found.hasListHead
  if unpacks or renames or upgrades then mayGiveUp(name, key, form == 'head' and (unpacks or renames) and found, shadow) end
  if unpacks then keys.unpack(key) elseif upgrades then heads.upgrade(found) end
  if form == 'head' and not isHandled and not unpacks and facts[name].writes then garbage.expose(found, true) end
end

local function run(argv, named, shadow)
  local name, handler = argv[1], commands.handlers[argv[1]]
  if not named[1] or name == 'SWAPDB' then
    if upstream.settings.clustered then errors.refuse('on a Cluster, a script cannot run ' .. name) end
    if handler then return handler(argv) or false end
    return nil
  end
  shadow.refuseUnstable(named[1])
  local denial = facts[name].writes and denialOf(named[1], facts[name].grows)
  if denial then return denial end
  for _, key in ipairs(ON_PACKED[name] and lists.NONE or named) do
    local failure = prepare(argv, key, shadow)
    if failure then return failure end
  end
  local function beforeUnpacking(key, store) mayGiveUp(name, key, store, shadow) end
  if handler then return handler(argv, namespaces.of(named[1]), nil, beforeUnpacking) or false end
  -- MOVE and COPY may write a key of another database.
  local key, db = argv[2], name == 'MOVE' and argv[3]
  for at = 4, name == 'COPY' and #argv or 0 do
    if string.upper(argv[at]) == 'DB' then key, db = argv[3], argv[at + 1] end
  end
  if db then stores.inDatabase(db, function() keys.unpack(key) end) end
  context.heads = {}
end

return function(argv, named, protocol, shadow)
  local reply = stores.saving(true, run, argv, named, shadow)
  if protocol == 3 and reply ~= nil then return { inResp3(argv, reply) } end
  return reply ~= nil and { reply } or nil
end
