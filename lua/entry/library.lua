-- The functions of the library. Each takes the caller's member id.
local batch = require('entry.batch')
local clock = require('common.clock')
local coding = require('storage.coding')
local context = require('context')
local cursors = require('commands.cursors')
local errors = require('common.errors')
local events = require('storage.events')
local hints = require('entry.hints')
local listeners = require('listeners')
local lists = require('common.lists')
local members = require('commands.members')
local pins = require('entry.pins')
local records = require('storage.records')
local roster = require('entry.roster')
local scans = require('entry.scans')
local stores = require('storage.stores')

local library = {}

local UNKNOWN_MEMBER = { err = 'SHARDLET-SYNC this proxy is not on the roster' }
local BEFORE_JOINING = { ['entry.requests.probe'] = true, ['entry.requests.missing'] = true }

-- The prelude shares these modules, but has no memory in which to note anything.
function coding.onTableUse(store) hints.noteTable(roster.caller.hints, store) end
function members.onRead(store) hints.noteRead(roster.caller.hints, store) end
cursors.onStep = scans.noteStep

-- Since Redis 7.4 the Lua heap counts in used_memory, and Redis collects it only as more calls come.
local IDLE_MS, LEAST_GROWTH_KB, LEAST_LAST_GROWTH_KB = 500, 512, 128
local lastWorkAt, tidyKb = nil, 0

local function tidyUp(isLeaving)
  lastWorkAt = lastWorkAt or clock.now()
  if not isLeaving and clock.now() - lastWorkAt < IDLE_MS then return end
  if collectgarbage('count') < tidyKb + (isLeaving and LEAST_LAST_GROWTH_KB or LEAST_GROWTH_KB) then return end
  stores.forget()
  records.forget()
  coding.offered = {}
  collectgarbage('collect')
  tidyKb = collectgarbage('count')
end

local function enter(id, keepsTime)
  context.reset()
  context.db = 0
  if not keepsTime then clock.forgetTime() end
  roster.caller = roster.members[id]
  context.callerCodings = roster.caller and roster.caller.codings or lists.NONE
  return roster.caller
end

-- member, MessagePack of a batch. A transaction's later calls add 'later', so that no key expires between them.
-- Last may come the client's tag for events.writing. A batch and its standby instead add 'pair' and one serial number.
function library.batch(args, mayWrite)
  lastWorkAt = nil
  local isLater, serial = args[3] == 'later', args[3] == 'pair' and args[4]
  local caller, tag = enter(args[1], isLater), not serial and args[isLater and 4 or 3] or nil
  if not caller then return UNKNOWN_MEMBER end
  -- A standby has the batch's reads, and runs them only if Redis has refused the batch.
  if serial and not mayWrite and caller.lastSerial == serial then return 0 end
  local results = mayWrite and listeners.plainWrites and events.writing(tag, batch, args[2], true) or batch(args[2], mayWrite)
  if serial then caller.lastSerial = not results.err and serial end
  return results
end

-- member, its session, MessagePack of a request. A ticket of an earlier session has been released.
function library.pin(args, mayWrite)
  lastWorkAt = nil
  if (enter(args[1]) or lists.NONE).session ~= args[2] then return UNKNOWN_MEMBER end
  return stores.saving(mayWrite, events.internal, pins, args[3], mayWrite)
end

local function run(name, db, request, mayWrite)
  -- An idle proxy claims its leases as often as it sends heartbeats.
  lastWorkAt, context.db = name == 'maintenance.leases.claim' and lastWorkAt or nil, db
  if db ~= 0 then redis.call('SELECT', db) end
  local module, member = string.match(name, '^(.*)%.(.*)$')
  return stores.saving(mayWrite, events.internal, require(module)[member], request)
end

-- member, 'module.function', database, words. For requests that carry values, which JSON would only escape.
function library.exchange(args, mayWrite)
  if not enter(args[1]) then return UNKNOWN_MEMBER end
  coding.offered = {}
  local _, name, db = table.remove(args, 1), table.remove(args, 1), table.remove(args, 1)
  return run(name, tonumber(db), args, mayWrite)
end

-- member, 'module.function', JSON of a request. Strings in the JSON are bytes.
function library.request(args, mayWrite)
  local known, request = enter(args[1]), cjson.decode(args[3])
  if args[2] == 'sync' then
    tidyUp(request.leaving)
    local view = roster.sync(args[1], request)
    return view.err and view or cjson.encode(view)
  end
  if not known and not BEFORE_JOINING[args[2]] then return UNKNOWN_MEMBER end
  coding.offered = request.codes or {}
  local result = run(args[2], request.db or 0, request, mayWrite)
  return errors.isError(result) and result or cjson.encode(result or {})
end

return library
