-- Pins keys for a proxy, and unpacks them, so that Redis can run clients' own commands on them.
-- Argument: MessagePack of { db, ticket, mode, pattern, keys, hashes, slots, types, words, mayFail, decoded }.
-- Hashes, slots and words may be false.
-- `decoded` has false for each key, or the items of a record that an earlier call handed over, then that.
-- Modes:
--   'small'  unpacks small keys, and leaves big collections to the engine's handlers.
--   'big'    does the same, for keys that a command is about to make big.
--   'renew'  pins again keys that are pinned already.
--   'hold'   also unpacks the big collections whose type is among `types`. No key gets a head meanwhile.
--            `words` are the command that it is for. With `mayFail`, an error that this is bound to give fails the pin.
--   'watch'  is a hold that leaves the largest as they are, since each write touches their head.
-- Returns a letter for each key, the number of keys unpacked, the last error, a record for the proxy to decode for
-- each `d` (its coding's id, a space and its bytes), and about how many bytes were unpacked. The letters are `p` pinned,
-- `b` pinned as big, `k` and `d` still packed, `m` missing and still to be announced, `u` its slot is not stable, and
-- `e` it gave an error.
local bitmaps = require('storage.bitmaps')
local collections = require('storage.collections')
local context = require('context')
local errors = require('common.errors')
local events = require('storage.events')
local exemptions = require('commands.exemptions')
local heads = require('storage.heads')
local keys = require('storage.keys')
local listeners = require('listeners')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local records = require('storage.records')
local roster = require('entry.roster')
local stores = require('storage.stores')

local call = redis.call

-- About the work that holds Redis for a millisecond or two, in entries.
local SLICE, BYTES_AN_ENTRY = 600, 64
local MAX_WATCHED_ENTRIES, MAX_WATCHED_BYTES = 10000, 8 * 2 ^ 20
-- Lua takes up to a microsecond for each byte of a record, so beyond a few it is cheaper to have the proxy decode.
local MAX_DECODED_BYTES, MAX_HANDED_BYTES = 64, 65536

-- Of the running call.
local mode, types, words, mayFail, budget, unpacked, unpackedBytes, decodedBytes, handedOver, handedBytes

-- Gives a record the items that the proxy has sent, or else hands it over if it is too long. Returns true if it did that.
local function handsOver(record, decoded)
  local text = records.codingOf(record) .. ' ' .. record.stored
  if decoded and table.remove(decoded) == text then
    -- With no items, the proxy has found it damaged or its coding missing. Lua says which.
    record.items = decoded[1] and decoded
    return false
  end
  decodedBytes = decodedBytes + #record.stored
  if decodedBytes <= MAX_DECODED_BYTES and budget > 0 then return false end
  handedOver[#handedOver + 1], handedBytes = text, handedBytes + #text
  return true
end

local function mustUnpack(key, store)
  if mode == 'watch' then return stores.count(store) <= MAX_WATCHED_ENTRIES and (store.state.length or 0) <= MAX_WATCHED_BYTES end
  -- Redis would announce that a head which it replaces has changed its type.
  if words and not listeners.events and exemptions.isOnlyDestination(words, key) then return false end
  return string.find(types, keys.typeOf('head', store), 1, true)
end

local function prepareHead(key, store)
  if mode ~= 'hold' and mode ~= 'watch' then return 'b' end
  local failure = words and mayFail and exemptions.failureOn(words, key, store)
  -- An error that speaks of a script is no error of the client's.
  if errors.isError(failure) and not string.find(failure.err, 'script') then return failure end
  local unpacks = mustUnpack(key, store)
  if not unpacks and not store.hasListHead then return 'p' end
  if budget <= 0 then return 'k' end
  if not unpacks then return heads.upgrade(store) or 'p' end
  collections.checkRoom(store)
  collections.keepPlain(key)
  budget = 0
  return collections.unpack(store, SLICE) and 'p' or 'k'
end

-- Whether the engine should run the commands on a key that is plain or absent, so that it can give it a head.
local function mayGrowBig(key, namespace, kind)
  if mode ~= 'small' and mode ~= 'big' or mode == 'small' and kind ~= 'hash' and kind ~= 'set' then return false end
  if events.needPlainKeys() or not namespace.packing or collections.isKeptPlain(key) then return false end
  local isBig = mode == 'big' and (kind ~= 'string' or call('STRLEN', key) < bitmaps.MIN_BYTES) or collections.isBig(key, kind)
  return isBig and not collections.isEvictable(key)
end

local function prepare(key, namespace, hash, mayExist, decoded)
  if handedBytes > MAX_HANDED_BYTES then return 'k' end
  local kind = mayExist and call('TYPE', key).ok or 'none'
  local store = heads.storeOf(key, kind)
  if store then return prepareHead(key, store) end
  local value, expiresAt, isUnannounced = keys.getPacked(key, namespace, hash)
  if kind == 'none' and not value then collections.forget(key) end
  if kind == 'none' and not value and not pinned.plain[key] and events.mayHideEvictions() then
    -- A pinned key was seen to when it got its first pin, and may be watched by now.
    if budget <= 0 then return 'm' end
    events.invalidate(key, 'u')
  end
  if kind == 'none' and type(value) == 'table' and handsOver(value, decoded) then return 'd' end
  -- The proxy bounds what it decodes for one call.
  if value and budget <= 0 and not decoded or isUnannounced then return 'k' end
  if value and kind == 'none' then
    local items, bytes = keys.unpackSmall(key, namespace, hash, value, expiresAt)
    budget, unpacked = budget - 2 - items / 2 - bytes / BYTES_AN_ENTRY, unpacked + 1
    unpackedBytes = unpackedBytes + bytes
  elseif value then
    -- A client that bypassed the proxy has written the key. The old value must not come back when it is deleted.
    keys.removePacked(key, namespace, hash, true)
  end
  return mayGrowBig(key, namespace, kind) and 'b' or 'p'
end

return function(bytes, mayWrite)
  local db, ticket, pattern, named, hashes, slots, decoded
  db, ticket, mode, pattern, named, hashes, slots, types, words, mayFail, decoded = unpack(cmsgpack.unpack(bytes))
  if mode == 'renew' then
    roster.pin(ticket, pinned.plain, named)
    return { '', 0 }
  end
  budget, unpacked, unpackedBytes, context.db = mayWrite and SLICE or 0, 0, 0, db
  decodedBytes, handedOver, handedBytes = 0, {}, 0
  -- A database that does not exist has no packed key, and Redis will reject the command that names it.
  local namespace = (db == 0 or not errors.isError(redis.pcall('SELECT', db))) and namespaces.byPattern[pattern]
  local mayExist = namespace and (slots or call('EXISTS', unpack(named)) > 0)
  local letters, plain, big, failure = {}, {}, {}, nil
  for index, key in ipairs(named) do
    local letter = 'p'
    context.place = slots and names.placeOfSlot(slots[index])
    if slots and not names.isStable(context.place) then
      letter = 'u'
    elseif namespace then
      letter = errors.attempt(prepare, key, namespace, hashes[index], mayExist, decoded[index])
    end
    -- One damaged key must not fail the commands of others.
    if errors.isError(letter) then letter, failure = 'e', letter.err end
    local isHeld = (letter == 'k' or letter == 'd') and (mode == 'hold' or mode == 'watch')
    local list = letter == 'b' and big or (letter == 'p' or isHeld) and plain
    if list then list[#list + 1] = key end
    letters[index] = letter
  end
  roster.pin(ticket, pinned.plain, plain)
  roster.pin(ticket, pinned.big, big)
  local reply = { table.concat(letters), unpacked, failure or false, handedOver, unpackedBytes }
  handedOver, words = nil, nil
  return reply
end
