-- Pins keys for a proxy, and unpacks them, so that Redis can run clients' own commands on them.
-- src/engine/calls/pins.ts describes the request, and the outcome that each key gets.
-- Modes:
--   'small'  unpacks small keys, and leaves big collections to the engine's handlers.
--   'big'    does the same, for keys that a command is about to make big.
--   'hold'   also unpacks the big collections whose type is among `types`. No key gets a head meanwhile.
--            `words` are the command that it is for. With `mayFail`, an error that this is bound to give fails the pin.
--   'watch'  is a hold that leaves the largest as they are, since each write touches their head.
local bitmaps = require('storage.bitmaps')
local collections = require('storage.collections')
local context = require('context')
local errors = require('common.errors')
local events = require('storage.events')
local exemptions = require('commands.exemptions')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local introspection = require('common.introspection')
local keys = require('storage.keys')
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local records = require('storage.records')
local roster = require('entry.roster')
local stores = require('storage.stores')
local upstream = require('upstream')
local wholeness = require('storage.wholeness')

local call = redis.call
local pins = {}

-- About the work that holds Redis for a millisecond or two, in entries.
local SLICE, BYTES_AN_ENTRY = 600, 64
local MAX_WATCHED_ENTRIES, MAX_WATCHED_BYTES = 10000, 8 * 2 ^ 20
-- Lua takes up to a microsecond for each byte of a record, so beyond a few it is cheaper to have the proxy decode.
local MAX_DECODED_BYTES, MAX_HANDED_BYTES = 64, 65536

-- The request of the running call, and what the call has spent so far.
local mode, types, words, mayFail, mayWrite
local budget, unpackedKeys, unpackedBytes, decodedBytes, handedBytes
-- For a read, how many more bytes the call may unpack. It is nil until it is needed.
local isForRead, room

-- src/router/pinning/pinning.ts knows this text.
local NO_ROOM_FOR_READ = { err = "OOM Shardlet: this read needs the key unpacked, which would take too much of 'maxmemory'" }
local MIB, KEY_BYTES, ITEM_BYTES = 2 ^ 20, 128, 64

-- No read may cause an eviction or a refused write, so a part of maxmemory is left to writers. In a cache that part is
-- half of what the proxies keep free, so that hot keys can still become plain there.
local function takeRoom(items)
  if not room then
    local used, most = introspection.memory()
    local spare = upstream.settings.eviction == 'none' and math.max(most / 16, 2 * MIB) or math.max(most / 64, MIB)
    room = most == 0 and math.huge or most - used - math.min(spare, 32 * MIB)
  end
  if room == math.huge then return true end
  -- An allocation is up to a quarter larger than what it holds.
  local bytes = KEY_BYTES
  for _, item in ipairs(items) do bytes = bytes + ITEM_BYTES + 1.25 * #item end
  if bytes > room then return false end
  room = room - bytes
  return true
end

-- Returns a record in the form that the proxy decodes, or nil if it has its items or is short enough for Lua.
-- `decoded` is what the proxy made of the record that this key had in an earlier call.
local function handOver(record, decoded)
  local id, stored = records.codingOf(record), record.stored
  if decoded and decoded.stored == stored and decoded.coding == id then
    -- With no items, the proxy has found it damaged or its coding missing. Lua then decodes it, and says which.
    record.items = decoded.items
    return nil
  end
  decodedBytes = decodedBytes + #stored
  if decodedBytes <= MAX_DECODED_BYTES and budget > 0 then return nil end
  handedBytes = handedBytes + #stored
  return { coding = id, stored = stored }
end

local function mustUnpack(key, store)
  if mode == 'watch' then return stores.count(store) <= MAX_WATCHED_ENTRIES and (store.state.length or 0) <= MAX_WATCHED_BYTES end
  -- Redis would announce that a head which it replaces has changed its type.
  if words and not listeners.events and exemptions.isOnlyDestination(words, key) then return false end
  return lists.setOf(types)[keys.typeOf('head', store)]
end

local function prepareHead(key, store)
  if mode ~= 'hold' and mode ~= 'watch' then return 'big' end
  local failure = words and mayFail and exemptions.failureOn(words, key, store)
  -- An error that speaks of a script is no error of the client's.
  if errors.isError(failure) and not string.find(failure.err, 'script') then return failure end
  local unpacks = mustUnpack(key, store)
  if (unpacks or store.hasListHead) and budget <= 0 then return 'pending' end
  if not unpacks then
    if store.hasListHead then heads.upgrade(store) end
    garbage.expose(store, mayWrite)
    return 'plain'
  end
  collections.checkRoom(store)
  collections.keepPlain(key)
  budget = 0
  return collections.unpack(store, SLICE) and 'plain' or 'pending'
end

-- Whether the engine should run the commands on a key that is plain or absent, so that it can give it a head.
local function mayGrowBig(key, namespace, kind)
  if mode ~= 'small' and mode ~= 'big' or mode == 'small' and kind ~= 'hash' and kind ~= 'set' then return false end
  if events.needPlainKeys() or not namespace.packing or collections.isKeptPlain(key) then return false end
  local isBig = mode == 'big' and (kind ~= 'string' or call('STRLEN', key) < bitmaps.MIN_BYTES) or collections.isBig(key, kind)
  return isBig and not collections.isEvictable(key)
end

local function prepare(key, namespace, hash, mayExist, decoded)
  if handedBytes > MAX_HANDED_BYTES then return 'pending' end
  local kind = mayExist and call('TYPE', key).ok or 'none'
  local store
  if kind == 'stream' or kind == 'list' then store, kind = wholeness.storeOf(key, kind) end
  if store then return prepareHead(key, store) end
  local value, expiresAt, isUnannounced = keys.getPacked(key, namespace, hash)
  if kind == 'none' and not value then collections.forget(key) end
  if kind == 'none' and not value and not pinned.plain[key] and events.mayHideEvictions() then
    -- A pinned key was seen to when it got its first pin, and may be watched by now.
    if budget <= 0 then return 'unannounced' end
    events.invalidate(key, 'u')
  end
  -- Where there is no room at all, the record is not even decoded.
  local needsRoom = isForRead and value and kind == 'none'
  if needsRoom and not takeRoom(lists.NONE) then return NO_ROOM_FOR_READ end
  local handed = kind == 'none' and type(value) == 'table' and handOver(value, decoded)
  if handed then return handed end
  -- The proxy bounds what it decodes for one call.
  if value and budget <= 0 and not decoded or isUnannounced then return 'pending' end
  if needsRoom and room < math.huge and not takeRoom(records.itemsOf(value)) then return NO_ROOM_FOR_READ end
  if value and kind == 'none' then
    local items, bytes = keys.unpackSmall(key, namespace, hash, value, expiresAt)
    budget, unpackedKeys = budget - 2 - items / 2 - bytes / BYTES_AN_ENTRY, unpackedKeys + 1
    unpackedBytes = unpackedBytes + bytes
  elseif value then
    keys.setAsideHidden(key, namespace, hash)
  end
  return mayGrowBig(key, namespace, kind) and 'big' or 'plain'
end

local function pinAll(request, isWriting)
  local db, named, slots, decoded = request.database, request.keys, request.slots, request.decoded or lists.NONE
  mode, types, words, mayFail, mayWrite = request.mode, request.types or lists.NONE, request.words, request.mayFail, isWriting
  budget, unpackedKeys, unpackedBytes, decodedBytes, handedBytes = mayWrite and SLICE or 0, 0, 0, 0, 0
  context.db, isForRead, room = db, request.isForRead, nil
  -- A database that does not exist has no packed key, and Redis will reject the command that names it.
  local hasDatabase = db == 0 or not errors.isError(redis.pcall('SELECT', db))
  local namespace = hasDatabase and namespaces.byPattern[request.pattern]
  local mayExist = namespace and (slots or call('EXISTS', unpack(named)) > 0)
  local isHold = mode == 'hold' or mode == 'watch'
  local outcomes, plain, big = {}, {}, {}
  for index, key in ipairs(named) do
    local outcome = 'plain'
    context.place = slots and names.placeOfSlot(slots[index]) or false
    if slots and not names.isStable(context.place) then
      outcome = 'unstable'
    elseif namespace then
      outcome = errors.attempt(prepare, key, namespace, request.hashes[index], mayExist, decoded[index])
    end
    if errors.is(outcome, wholeness.BEING_EVICTED) then
      outcome = 'pending'
    elseif errors.isError(outcome) then
      -- One damaged key must not fail the commands of others.
      outcome = { error = outcome.err }
    elseif outcome == 'big' then
      big[#big + 1] = key
    elseif outcome == 'unannounced' then
      -- It is not pinned yet, even by a hold, because the next call announces only a key that has no pin.
      outcome = 'pending'
    elseif outcome == 'plain' or isHold and outcome ~= 'unstable' then
      -- A hold pins a key before it is whole, so that nothing packs it again between two calls.
      plain[#plain + 1] = key
    end
    outcomes[index] = outcome
  end
  roster.pin(request.ticket, pinned.plain, plain)
  roster.pin(request.ticket, pinned.big, big)
  words = nil
  return { outcomes = outcomes, unpackedKeys = unpackedKeys, unpackedBytes = unpackedBytes }
end

-- Pins the keys that are plain or absent. This works where Redis refuses writes, and is not replicated.
function pins.withoutWriting(request)
  return pinAll(request, false)
end

function pins.unpacking(request)
  return pinAll(request, true)
end

-- Pins under a newer ticket keys that are pinned already, and so need no look.
function pins.renew(request)
  roster.pin(request.ticket, pinned.plain, request.keys)
end

return pins
