-- The functions of the library. Each takes the caller's member id.
local batch = require('entry.batch')
local coding = require('storage.coding')
local context = require('context')
local cursors = require('commands.cursors')
local hints = require('entry.hints')
local members = require('commands.members')
local roster = require('entry.roster')
local scans = require('entry.scans')
local short = require('entry.short')
local stores = require('storage.stores')

local library = {}

local UNKNOWN_MEMBER = { err = 'SHARDLET-SYNC this proxy is not on the roster' }

-- The prelude shares these modules, but has no memory in which to note anything.
function coding.onTableUse(store) hints.noteTable(roster.caller.hints, store) end
function members.onRead(store) hints.noteRead(roster.caller.hints, store) end
cursors.onStep = scans.noteStep

-- Since Redis 7.4 the Lua heap counts in used_memory, and Redis collects it only as more calls come.
local IDLE_MS, LEAST_GROWTH_KB = 500, 128
local lastWorkAt, tidyKb = nil, 0

local function tidyUp(isLeaving)
  lastWorkAt = lastWorkAt or context.now()
  if not isLeaving and context.now() - lastWorkAt < IDLE_MS or collectgarbage('count') < tidyKb + LEAST_GROWTH_KB then return end
  stores.forget()
  coding.offered = {}
  collectgarbage('collect')
  tidyKb = collectgarbage('count')
end

local function enter(id, keepsTime)
  context.inScript = false
  context.reset()
  if not keepsTime then context.forgetTime() end
  roster.caller = roster.members[id]
  return roster.caller
end

-- member, MessagePack of a batch. A call in a cascade (src/router/cascade.ts) adds the session, the cascade's
-- number, and 'more' or 'last'. It returns 0 if an earlier call has run, which only the same session can tell.
-- A transaction's later calls add 'later', so that no key expires between them.
function library.batch(args)
  local member, cascade = enter(args[1], args[3] == 'later'), args[4]
  lastWorkAt = nil
  if not member or cascade and args[3] ~= member.session then return UNKNOWN_MEMBER end
  if not cascade then return batch(args[2]) end
  local hasRun = member.cascades[cascade]
  member.cascades[cascade] = args[5] == 'more' or nil
  return hasRun and 0 or batch(args[2])
end

-- The script's own keys and arguments, then its digest, the database and the member.
-- With 'check' for the database, returns whether the script may be sent this way.
function library.script(args, keys)
  if not enter(table.remove(args)) then return UNKNOWN_MEMBER end
  local db = tonumber(table.remove(args))
  local digest = table.remove(args)
  if not db then return short.mayRun(digest) end
  lastWorkAt, context.db = nil, db
  return short.run(digest, keys, args)
end

-- member, 'module.function', JSON of a request. Strings in the JSON are bytes.
function library.request(args)
  local known, request = enter(args[1]), cjson.decode(args[3])
  context.db = 0
  if args[2] == 'sync' then
    tidyUp(request.leaving)
    return cjson.encode(roster.sync(args[1], request))
  end
  lastWorkAt = nil
  if not known and args[2] ~= 'entry.requests.probe' then return UNKNOWN_MEMBER end
  context.db, coding.offered = request.db or 0, request.codes or {}
  if context.db ~= 0 then redis.call('SELECT', context.db) end
  local module, name = string.match(args[2], '^(.*)%.(.*)$')
  local result = context.attempt(require(module)[name], request)
  stores.saveAll()
  return context.isError(result) and result or cjson.encode(result or {})
end

return library
