-- Runs one call of a client's script that involves packed keys. Returns { reply }, or nil once the
-- keys are plain and Redis can run it.
local answerRead = require('scripts.reads')
local answers = require('scripts.answers')
local commands = require('commands.table')
local context = require('context')
local errors = require('common.errors')
local events = require('storage.events')
local exemptions = require('commands.exemptions')
local facts = require('scripts.facts')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local keys = require('storage.keys')
local known = require('scripts.known')
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local reach = require('scripts.reach')
local stores = require('storage.stores')
local unpacking = require('scripts.unpacking')
local upstream = require('upstream')

-- These need no key unpacked.
local ON_PACKED = { GET = true, MGET = true, EXISTS = true, TOUCH = true, TYPE = true, TTL = true, PTTL = true,
  EXPIRETIME = true, PEXPIRETIME = true, DEL = true, UNLINK = true, OBJECT = true, MEMORY = true, SORT_RO = true }
local SET_REPLIES = { SMEMBERS = true, SINTER = true, SUNION = true, SDIFF = true, SPOP = true }
local MAX_REPORTED_KEYS = 64

-- A reply as a script that has called redis.setresp(3) would get it.
local function inResp3(argv, reply)
  if string.find(argv[1], '^B?Z') then reply = require('scripts.doubles')(argv, reply) end
  if type(reply) ~= 'table' or reply.err or reply.ok or reply.double then return reply or nil end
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

-- The reply to a read of a small packed key, or nil. The key is noted for shadow.finish.
local function readPacked(argv, key, value, shadow)
  local noted, isCheap = shadow.decodedKeys, type(value) == 'string' and argv[1] == 'STRLEN'
  if not isCheap and #noted < 2 * MAX_REPORTED_KEYS and noted[#noted] ~= key then
    noted[#noted + 1], noted[#noted + 2] = context.db, key
  end
  return answerRead(argv, value, shadow.protocol)
end

-- Makes a key plain for a command. Returns { answered = { reply } } instead if the proxy has answered the command.
local function unpackKey(argv, shadow, key)
  local answered, read, held
  if not facts[argv[1]].writes then answered, read, held = answers.find(argv, shadow) end
  if answered then return { answered = answered } end
  unpacking.unpack(argv, shadow, key, read, held)
end

-- Unpacks a key as far as the command needs. Returns the command's reply if that is known with no more ado.
local function prepare(argv, key, shadow)
  local name, form, found = argv[1], keys.locate(key, namespaces.of(key))
  if form == 'packed' and not facts[name].writes then
    local reply = readPacked(argv, key, found, shadow)
    if reply ~= nil then return reply end
  end
  if form == 'packed' then return unpackKey(argv, shadow, key) end
  if form ~= 'head' then return nil end
  local isHandled = commands.handlers[name] and not facts[name].mayReachFar
  local failure = not isHandled and facts[name].isListed and exemptions.failureOn(argv, key, found)
  if failure then return failure end
  local kind = keys.typeOf(form, found)
  -- SORT's handler would unpack its source without asking.
  local isSorted = name == 'SORT' and key == argv[2] and kind ~= 'hash' and kind ~= 'string'
  if isSorted then return unpackKey(argv, shadow, key) end
  local needsItPlain = not isHandled and not facts[name].isIn(known.leavesHeads[kind])
  if needsItPlain and not exemptions.isOnlyDestination(argv, key) then return unpackKey(argv, shadow, key) end
  local renames = string.find(name, '^RENAME') and key == argv[2] and key ~= argv[3]
  local upgrades = not isHandled and found.hasListHead
  if renames or upgrades then unpacking.allow(argv, shadow, key, renames and found) end
  if upgrades then heads.upgrade(found) end
  if not isHandled and facts[name].writes then garbage.expose(found, true) end
end

-- A handler may change the form of a key that it writes, and subscribers would hear of that if the script's user cannot
-- mute it. So unpacking.allow is asked about such keys before the command has had any effect.
local function unpackForWrite(argv, named, shadow)
  local name = argv[1]
  local onlyTouchesHead = ON_PACKED[name] or name == 'PERSIST' or string.find(name, '^P?EXPIRE')
  for _, key in ipairs(named) do
    local form, found = keys.locate(key, namespaces.of(key))
    local keepsForm = form == 'head' and (onlyTouchesHead or facts[name].isIn(known.leavesHeads[keys.typeOf(form, found)]))
    if not keepsForm then unpacking.unpack(argv, shadow, key) end
  end
end

local function run(argv, named, shadow)
  local name, handler = argv[1], commands.handlers[argv[1]]
  if not named[1] or name == 'SWAPDB' then
    if upstream.settings.clustered then errors.refuse('on a Cluster, a script cannot run ' .. name) end
    if handler then return handler(argv) or false end
    return nil
  end
  names.checkStable(names.placeOf(named[1]))
  local denial = facts[name].writes and unpacking.denialOf(named[1], facts[name].grows)
  if denial then return denial end
  if handler and facts[name].writes and listeners.events and not events.mayMute() then unpackForWrite(argv, named, shadow) end
  for _, key in ipairs(ON_PACKED[name] and lists.NONE or named) do
    local reply = prepare(argv, key, shadow)
    if reply ~= nil then return reply end
  end
  local function beforeUnpacking(key, store) unpacking.allow(argv, shadow, key, store) end
  if handler then return handler(argv, namespaces.of(named[1]), nil, beforeUnpacking) or false end
  local key, db = reach.otherDatabase(argv)
  if db then stores.inDatabase(db, function() unpacking.unpack(argv, shadow, key) end) end
  context.heads = {}
end

return function(argv, named, shadow)
  local reply = stores.saving(true, run, argv, named, shadow)
  if reply == nil then return nil end
  -- Proxies and clients take that word to mean that nothing has run, and the script may have written by now.
  if errors.isError(reply) then return { err = (string.gsub(reply.err, '^SHARDLET%-SYNC', 'ERR Shardlet:')) } end
  if type(reply) == 'table' and reply.answered then return reply.answered end
  if shadow.protocol == 3 then return { inResp3(argv, reply) } end
  return { reply }
end
