-- The functions of the library. Each takes the caller's member id first.
local batch = require('entry.batch')
local coding = require('storage.coding')
local context = require('context')
local roster = require('entry.roster')
local stores = require('storage.stores')

local library = {}

local UNKNOWN_MEMBER = { err = 'SHARDLET-SYNC this proxy is not on the roster' }

local function enter(id)
  context.reset()
  roster.caller = roster.members[id]
  return roster.caller
end

-- member, MessagePack of a batch
function library.batch(args)
  return enter(args[1]) and batch(args[2]) or UNKNOWN_MEMBER
end

-- member, 'module.function', JSON of a request. Strings in the JSON are bytes.
function library.request(args)
  local known, request = enter(args[1]), cjson.decode(args[3])
  context.db = 0
  if args[2] == 'sync' then return cjson.encode(roster.sync(args[1], request)) end
  if not known and args[2] ~= 'entry.requests.probe' then return UNKNOWN_MEMBER end
  context.db, coding.offered = request.db or 0, request.codes or {}
  if context.db ~= 0 then redis.call('SELECT', context.db) end
  local module, name = string.match(args[2], '^(.*)%.(.*)$')
  local result = context.attempt(require(module)[name], request)
  stores.saveAll()
  return context.isError(result) and result or cjson.encode(result or {})
end

return library
