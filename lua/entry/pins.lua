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
local cutting = require('storage.cutting')
local errors = require('common.errors')
local events = require('storage.events')
local exemptions = require('commands.exemptions')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local keys = require('storage.keys')
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local records = require('storage.records')
local room = require('entry.room')
local roster = require('entry.roster')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local tickets = require('entry.tickets')
local wholeness = require('storage.wholeness')

local call = redis.call
local pins = {}

-- About the work that keeps Redis busy for a millisecond or two, in entries.
local SLICE, BYTES_AN_ENTRY = 600, 64
local MAX_WATCHED_ENTRIES, MAX_WATCHED_BYTES = 10000, 8 * 2 ^ 20
-- Lua takes up to a microsecond for each byte of a record, so beyond a few it is cheaper to have the proxy decode.
local MAX_DECODED_BYTES, MAX_HANDED_BYTES = 64, 65536

-- The request of the running call, and what the call has spent so far.
local mode, types, words, mayFail, mayWrite, isForRead, isForWrite, isRenewal
local budget, unpackedKeys, unpackedBytes, decodedBytes, handedBytes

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
  if mode ~= 'hold' and mode ~= 'watch' then return segmentKeys.isSegmented(store) and 'segmented' or 'big' end
  local failure = words and mayFail and exemptions.failureOn(words, key, store)
  -- An error that speaks of a script is no error of the client's.
  if errors.isError(failure) and not string.find(failure.err, 'script') then return failure end
  local unpacks = mustUnpack(key, store)
  if (unpacks or store.hasListHead) and budget <= 0 then return 'pending' end
  -- The note that a client may have replaced the head must be in Redis before the command is, to outlast a restart.
  if isForWrite and not mayWrite and not store.state.exposed then return 'pending' end
  if not unpacks then
    if store.hasListHead then heads.upgrade(store) end
    -- WATCH cannot delete the head, and each command of the transaction has a pin of its own.
    if mode == 'hold' then garbage.expose(store, mayWrite) end
    return 'plain'
  end
  local isHeldForRead = words and not isForWrite and segmentKeys.isSegmented(store)
  if isHeldForRead and not room.has(collections.bytesToUnpack(store)) then return room.NONE_FOR_READ end
  collections.checkRoom(store)
  collections.keepPlain(key)
  budget = 0
  return collections.unpack(store, SLICE) and 'plain' or 'pending'
end

-- Whether the engine should run the commands on a key that is plain or absent, so that it can give it a head.
local function mayGrowBig(key, namespace, kind)
  local isCandidate = mode == 'big' or mode == 'small' and (kind == 'hash' or kind == 'set')
  if not isCandidate then return false end
  if events.needPlainKeys() or not namespaces.packs(namespace, key) or collections.isKeptPlain(key) then return false end
  -- A string that is long already is left to compaction, which first looks whether it is sparse.
  local isAboutToBe = mode == 'big' and (kind ~= 'string' or call('STRLEN', key) < bitmaps.MIN_BYTES)
  return (isAboutToBe or collections.isBig(key, kind)) and not collections.isEvictable(key)
end

-- Makes one key ready for its pin, as far as the call's budget goes. Returns its outcome, or an error.
local function prepare(key, namespace, hash, mayExist, decoded)
  if handedBytes > MAX_HANDED_BYTES then return 'pending' end
  local kind = mayExist and call('TYPE', key).ok or 'none'
  local store, mustBeEvicted
  if kind == 'stream' or kind == 'list' then store, kind, mustBeEvicted = wholeness.storeOf(key, kind) end
  if mustBeEvicted then return 'pending' end
  if store then return prepareHead(key, store) end
  local value, expiresAt, isUnannounced
  if kind == 'none' then
    value, expiresAt, isUnannounced = keys.getPacked(key, namespace, hash)
  elseif not isRenewal then
    value, expiresAt, isUnannounced = keys.getHidden(key, namespace, hash)
  end
  local isMissing, isPacked = kind == 'none' and not value, kind == 'none' and value
  if isMissing then collections.forget(key) end
  -- Redis may have evicted the key along with its shard, and told no client that tracks it. That is made up for at the
  -- key's first pin only: a later invalidation would abort the transaction of a client that has watched it since.
  if isMissing and not pinned.plain[key] and events.mayHideEvictions() then
    if budget <= 0 then return 'unannounced' end
    events.invalidate(key, 'u')
  end
  -- Where there is no room at all, the record is not even decoded.
  local needsRoom = isForRead and isPacked
  if needsRoom and not room.take(lists.NONE) then return room.NONE_FOR_READ end
  local handed = isPacked and type(value) == 'table' and handOver(value, decoded)
  if handed then return handed end
  -- A key that the proxy has decoded is unpacked whatever the budget, since the proxy bounds what it sends in one call.
  local mustWait = value and budget <= 0 and not decoded
  if mustWait or isUnannounced then return 'pending' end
  if needsRoom and room.isLimited() and not room.take(records.itemsOf(value)) then return room.NONE_FOR_READ end
  if isPacked then
    local items, bytes = keys.unpackSmall(key, namespace, hash, value, expiresAt)
    budget, unpackedKeys = budget - 2 - items / 2 - bytes / BYTES_AN_ENTRY, unpackedKeys + 1
    unpackedBytes = unpackedBytes + bytes
  elseif value then
    keys.setAsideHidden(key, namespace, hash)
  end
  -- A key that keeps getting commands which need it whole stays plain. A blocking pop needs that only of an empty one.
  local needsWhole = mode == 'hold' and words and not string.find(words[1], '^B[LRZ]') and lists.setOf(types)[kind]
  if needsWhole and cutting.suits(key, kind) then collections.keepPlain(key) end
  if mode == 'small' and collections.awaitsCutting(key, kind, namespace) then return 'segmented' end
  return mayGrowBig(key, namespace, kind) and 'big' or 'plain'
end

local function pinAll(request, isWriting)
  local db, named, slots, decoded = request.database, request.keys, request.slots, request.decoded or lists.NONE
  mode, types, words, mayFail, mayWrite = request.mode, request.types or lists.NONE, request.words, request.mayFail, isWriting
  budget, unpackedKeys, unpackedBytes, decodedBytes, handedBytes = mayWrite and SLICE or 0, 0, 0, 0, 0
  context.db, isForRead, isForWrite, isRenewal = db, request.isForRead, request.isForWrite, request.isRenewal
  room.forget()
  -- A database that does not exist has no packed key, and Redis will reject the command that names it.
  local hasDatabase = db == 0 or not errors.isError(redis.pcall('SELECT', db))
  local namespace = hasDatabase and namespaces.byPattern[request.pattern]
  local mayAnyExist = namespace and (slots or call('EXISTS', unpack(named)) > 0)
  local isHold = mode == 'hold' or mode == 'watch'
  local outcomes, plain, big = {}, {}, {}
  for index, key in ipairs(named) do
    local outcome = 'plain'
    context.place = slots and names.placeOfSlot(slots[index]) or false
    local mayExist = mayAnyExist and not (slots and names.isAbsent(key, context.place))
    if slots and not names.isStable(context.place) then
      outcome = 'unstable'
    elseif namespace then
      outcome = errors.attempt(prepare, key, namespace, request.hashes[index], mayExist, decoded[index])
    end
    if errors.isError(outcome) then
      -- One damaged key must not fail the commands of others.
      outcome = { error = outcome.err }
    elseif outcome == 'big' or outcome == 'segmented' then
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
  tickets.pin(roster.caller, request.ticket, pinned.plain, plain)
  tickets.pin(roster.caller, request.ticket, pinned.big, big)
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
  tickets.pin(roster.caller, request.ticket, pinned.plain, request.keys)
end

return pins
