-- The functions that Redis has registered. src/engine/bundle.ts registers each under one name for reads and others for
-- writes, and passes it `mayWrite`. The first argument of each is the caller's id on the roster.
local batch = require('entry.batch')
local clock = require('common.clock')
local coding = require('storage.coding')
local context = require('context')
local cursors = require('commands.cursors')
local errors = require('common.errors')
local events = require('storage.events')
local heap = require('entry.heap')
local heartbeat = require('entry.heartbeat')
local hints = require('entry.hints')
local listeners = require('listeners')
local lists = require('common.lists')
local members = require('commands.members')
local partialReads = require('entry.partial_reads')
local records = require('storage.records')
local roster = require('entry.roster')
local scans = require('entry.scans')
local stores = require('storage.stores')

local library = {}

local UNKNOWN_MEMBER = { err = 'SHARDLET-SYNC this proxy is not on the roster' }
-- In the words of Redis's own refusal of a whole call, after which the proxy repeats the commands as Shardlet.
local LOST_KEYS = { err = "NOPERM Shardlet: this user has no permissions to run the 'fcall' command" }
local HEARTBEAT = 'entry.heartbeat.sync'
-- An idle proxy makes these calls too, so they do not count as work.
local WHILE_IDLE = { ['maintenance.leases.claim'] = true, ['maintenance.repair.check'] = true }
local BEFORE_JOINING = { ['entry.server.probe'] = true, ['entry.server.identify'] = true }

-- Scripts load these modules too, but keep nothing between calls. So only the library has them take notes.
function coding.onTableUse(store) hints.noteTable(roster.caller.hints, store) end
function members.onRead(store) hints.noteRead(roster.caller.hints, store) end
cursors.onStep = scans.noteStep

local function forgetCaches()
  stores.forget()
  records.forget()
  coding.offered = {}
end

-- Starts a call. Returns the member that makes it, or nil if the roster does not have it.
local function enter(id, keepsTime)
  context.reset()
  context.db = 0
  if not keepsTime then clock.forgetTime() end
  roster.caller = roster.members[id]
  context.callerCodings = roster.caller and roster.caller.codings or lists.NONE
  return roster.caller
end

-- Runs clients' commands. This is the hot path, so its arguments have no names: the member, MessagePack of a batch, and
-- then one of these.
--   [tag]            The client's tag for events.writing, if it has one.
--   'first', [tag]   It is the first call of a transaction.
--   'later', [tag]   It is another call of one. The time stands still, so that no key expires in between.
--   'pair', serial   It is a batch that may write, or the read-only standby that follows it with the same number.
function library.batch(args, mayWrite)
  heap.noteWork()
  local isLater, serial = args[3] == 'later', args[3] == 'pair' and args[4]
  local caller, tag = enter(args[1], isLater), not serial and args[(isLater or args[3] == 'first') and 4 or 3] or nil
  if not caller then return UNKNOWN_MEMBER end
  -- A standby has the batch's reads, and runs them only if Redis has refused the batch.
  if serial and not mayWrite and caller.lastSerial == serial then return 0 end
  -- A user who has just been confined to some keys could still write the plain ones, and would fail half way.
  if mayWrite and not stores.maySave() then return LOST_KEYS end
  partialReads.begin(args[3])
  local isAnnounced = mayWrite and listeners.plainWrites
  local results = isAnnounced and events.writing(tag, batch, args[2], true) or batch(args[2], mayWrite)
  if serial then caller.lastSerial = not results.err and serial end
  heap.leaveRoom()
  return results
end

-- By the name of a call, its function.
local called = {}

local function run(name, request, mayWrite)
  if not WHILE_IDLE[name] then heap.noteWork() end
  context.db, coding.offered = request.db or 0, request.codes or {}
  if context.db ~= 0 then redis.call('SELECT', context.db) end
  if not called[name] then
    local module, member = string.match(name, '^(.*)%.(.*)$')
    called[name] = require(module)[member]
  end
  return stores.saving(mayWrite, events.internal, called[name], request)
end

-- Arguments: the member, the name of a call in src/engine/calls, and MessagePack of its request.
-- Returns MessagePack of the reply, or an error.
function library.call(args, mayWrite)
  local id, name, request = args[1], args[2], cmsgpack.unpack(args[3])
  local caller, reply = enter(id), UNKNOWN_MEMBER
  -- A request that names its session counts on pins, and those of an earlier session have been released.
  local isMember = caller and (not request.session or request.session == caller.session)
  if name == HEARTBEAT then
    heap.tidyUp(request.leaving, forgetCaches)
    reply = heartbeat.sync(id, request)
  elseif isMember or BEFORE_JOINING[name] then
    reply = run(name, request, mayWrite)
    heap.leaveRoom()
  end
  return errors.isError(reply) and reply or cmsgpack.pack(reply or lists.NONE)
end

-- Before a release replaces this library, it asks here whether anyone uses it. Every release asks as the first did,
-- with a heartbeat in JSON that leaves at once, and reads the ids in `others`. Whatever else an older proxy sends
-- here gets the error that makes it ask.
function library.members(args)
  if args[2] ~= 'sync' or not cjson.decode(args[3]).leaving then return heartbeat.OTHER_RELEASE end
  clock.forgetTime()
  return cjson.encode({ others = roster.listLiving(clock.now()) })
end

return library
