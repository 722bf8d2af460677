-- Logical keys: where one is, and its moves between the packed and the plain form.
local aside = require('storage.aside')
local calls = require('common.calls')
local clock = require('common.clock')
local collections = require('storage.collections')
local context = require('context')
local entries = require('storage.entries')
local errors = require('common.errors')
local events = require('storage.events')
local listeners = require('listeners')
local moves = require('storage.moves')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local records = require('storage.records')
local stores = require('storage.stores')
local stubs = require('storage.stubs')
local upstream = require('upstream')
local wholeness = require('storage.wholeness')

local call, sub = redis.call, string.sub

local keys = {
  -- A key with less time to live is not worth packing.
  MIN_TTL_MS = 60000,
  -- How many such keys SHARDLET PACK has packed all the same. When this changes, the sweeper looks for expiries at once.
  briefCount = 0,
}

-- entry.usage defines these in the library. A script goes without, as it remembers nothing between calls.
keys.onPacked, keys.idleSeconds = nil, nil

-- On a Cluster a slot's store takes about this many bytes, and a plain key this many beside its name and value.
local STORE_BYTES, KEY_BYTES = 350, 60
-- To see whether a store pays, a short string looks at no more of its slot's keys than this.
local FEW_KEYS = 32

-- The value and expiry of a packed small key, or nil. The key must not exist plain.
-- If the key has expired and clients may be listening, that is announced now. A read-only call cannot do that, and
-- returns true as its third result.
function keys.getPacked(key, namespace, hash, forWrite)
  local store = namespace and stores.ofStrings(namespace, names.placeOf(key))
  if not store then return nil end
  local field = sub(key, namespace.fieldAt)
  local value, expiresAt, hasExpired = entries.get(store, field, hash, forWrite)
  if not hasExpired or not listeners.plainWrites then return value, expiresAt end
  if not names.mayWriteIn(store.place) then return nil, nil, true end
  entries.remove(store, field, hash)
  if call('EXISTS', key) == 0 then events.announce(key, 'expired', 'x') end
end

-- Finds the form that a key has. Returns one of:
--   'head', store            a big hash, set or bitmap
--   'packed', value, expiry  a small key in a shard or a page
--   'plain', type            a key that Redis has as it is
--   'none'
-- Pass `forWrite` if the value may be written back, so that it stays coded.
function keys.locate(key, namespace, hash, forWrite)
  if listeners.plainWrites then events.visit(key) end
  local store = context.heads[key]
  -- A write earlier in this call has ended Redis's tracking of the key for the caller. Only a read begins it again.
  if store and listeners.plainWrites then call('EXISTS', key) end
  if store then return 'head', store end
  local kind = call('TYPE', key).ok
  if namespace and (kind == 'stream' or kind == 'list') then store, kind = wholeness.storeOf(key, kind) end
  if store then return 'head', store end
  if kind == 'none' then
    local value, expiresAt = keys.getPacked(key, namespace, hash, forWrite)
    if value then return 'packed', value, expiresAt end
    return 'none'
  end
  return 'plain', kind
end

-- The type that a client sees, given what keys.locate returned.
function keys.typeOf(form, found)
  if form == 'head' then return found.state.kind == 'bitmap' and 'string' or found.state.kind end
  return form == 'plain' and found or form == 'packed' and records.typeOf(found) or 'none'
end

-- Removes a key's entry, and returns whether there was one. With `goesPlain` the key lives on in the plain form, and
-- leaves a stub for running scans.
function keys.removePacked(key, namespace, hash, goesPlain)
  local store, field = stores.ofStrings(namespace, names.placeOf(key)), sub(key, namespace.fieldAt)
  local existed = store and entries.remove(store, field, hash)
  if existed and goesPlain then stubs.add(store, field, hash) end
  return existed
end

-- Whether a Cluster's slot has enough of a namespace's keys to pay for a store, if each saves this much.
local function paysForStore(key, namespace, saving, mostListed)
  local each = math.min(saving, 2 * KEY_BYTES)
  if saving >= STORE_BYTES then return true end
  for _, other in ipairs(call('CLUSTER', 'GETKEYSINSLOT', names.slotOf(key), mostListed)) do
    if other ~= key and namespace.matches(other) and not names.isPhysical(other) then saving = saving + each end
    if saving >= STORE_BYTES then return true end
  end
  return false
end

-- The store for a key, which is made if there is none. On a Cluster it is made only if it pays, given that packing this
-- key saves `saving` bytes, and so never if that is nil.
function keys.storeFor(key, namespace, saving, mostListed)
  local place = names.placeOf(key)
  return stores.ofStrings(namespace, place)
    or (not upstream.settings.clustered or saving and paysForStore(key, namespace, saving, mostListed))
      and stores.create('strings', namespace.pattern, namespace, place)
end

-- Writes a packed value as a plain key, with no event, since no client has changed it.
local function writePlain(key, value, expiresAt, items, kind)
  kind, items = kind or records.typeOf(value), items or records.itemsOf(value)
  events.muted(key, function() records.write(key, kind, items, expiresAt) end)
  -- Redis deletes a key that is written after its deadline.
  if listeners.events and expiresAt and call('EXISTS', key) == 0 then events.raise(key, 'expired', 'x') end
end

-- `letter` is for events.noteMove.
local function deletePlain(key, letter)
  events.muted(key, function() call('DEL', key) end, letter)
end

local function hasEntry(key, namespace, hash)
  local store = namespace and stores.ofStrings(namespace, names.placeOf(key))
  return store and entries.has(store, sub(key, namespace.fieldAt), hash)
end

-- Unpacks a key that has no plain form yet. Its arguments are the key, its namespace, its hash, a function that writes
-- the plain key, and what that function takes after the key.
local TO_PLAIN = {
  write = function(key, _, _, write, ...) write(key, ...) end,
  remove = function(key, namespace, hash) keys.removePacked(key, namespace, hash, true) end,
  undo = function(key) deletePlain(key) end,
  isOldThere = hasEntry,
}

local function setString(key, value, expiresAt)
  if expiresAt then call('SET', key, value, 'PXAT', numbers.decimal(expiresAt)) else call('SET', key, value) end
end

-- A client's SET of a plain string, in place of a key that is packed or absent.
function keys.setPlain(key, namespace, hash, value, expiresAt)
  if not hasEntry(key, namespace, hash) then return setString(key, value, expiresAt) end
  moves.run(TO_PLAIN, key, namespace, hash, setString, value, expiresAt)
end

-- Gives a key the value that the operator has chosen, as a client's write would, with its events. The caller still has
-- that value elsewhere, so the key may be left missing if this fails.
function keys.replace(key, namespace, kind, items, expiresAt)
  local form, found = keys.locate(key, namespace)
  if form == 'packed' then return moves.run(TO_PLAIN, key, namespace, nil, records.write, kind, items, expiresAt) end
  call('DEL', key)
  if form == 'head' then collections.reviewHead(found) end
  records.write(key, kind, items, expiresAt)
end

-- For drain.step: makes the entries of a store of small keys plain. A value whose key a client has made by bypassing
-- the proxy is set aside.
function keys.asPlain(prefix)
  return {
    write = function(drained)
      for _, entry in ipairs(drained) do
        local key = prefix .. entry.field
        entry.isOwn = call('EXISTS', key) == 0
        local keep = entry.isOwn and writePlain or aside.keep
        keep(key, entry.value, entry.expiresAt)
      end
    end,
    undo = function(drained)
      for _, entry in ipairs(drained) do
        if entry.isOwn then deletePlain(prefix .. entry.field) end
      end
    end,
  }
end

-- The packed value and expiry of a key that exists plain, or nil. Such a key does not need its shard, even if that is lost.
function keys.getHidden(key, namespace, hash)
  return errors.ignoring(errors.LOST_PART, keys.getPacked, key, namespace, hash)
end

-- For a key that exists plain. A packed value of the same name is hidden by it, and must neither be overwritten nor
-- come back when the plain key goes. So it is set aside.
function keys.setAsideHidden(key, namespace, hash)
  local value, expiresAt = keys.getHidden(key, namespace, hash)
  if not value then return end
  aside.keep(key, value, expiresAt)
  keys.removePacked(key, namespace, hash, true)
end

-- Makes a packed small key plain. Returns the number of its items, and about how many bytes they take.
function keys.unpackSmall(key, namespace, hash, value, expiresAt)
  local kind, items = records.typeOf(value), records.itemsOf(value)
  moves.run(TO_PLAIN, key, namespace, hash, writePlain, value, expiresAt, items, kind)
  return #items, kind == 'string' and #items[1] or 8 * #(type(value) == 'table' and value.stored or value)
end

-- Writes a key's packed value anew, or makes the key plain if it no longer fits.
function keys.rewrite(store, key, field, hash, value, expiresAt)
  if type(value) == 'table' then records.decoderOf(value) end
  if entries.put(store, field, hash, value, expiresAt) then return end
  local namespace = namespaces.byPattern[store.state.owner]
  if call('EXISTS', key) == 0 then
    moves.run(TO_PLAIN, key, namespace, hash, writePlain, value, expiresAt)
  else
    aside.keep(key, value, expiresAt)
    keys.removePacked(key, namespace, hash, true)
  end
end

local TO_PACKED = {
  write = function(_, ...) return (entries.put(...)) end,
  remove = function(key) deletePlain(key, 'p') end,
  undo = function(_, store, field, hash) entries.remove(store, field, hash) end,
  isOldThere = function(key) return call('EXISTS', key) == 1 end,
}

-- Packs a plain key, given its value as a string or a record. Returns whether that fitted, and so did its expiry.
function keys.swap(store, key, namespace, hash, value)
  local field, expiresAt = sub(key, namespace.fieldAt), call('PEXPIRETIME', key)
  if expiresAt >= numbers.INEXACT then return false end
  hash = hash or entries.hashOf(store, field)
  local isNew = errors.attempt(entries.has, store, field, hash) == false
  if not isNew then keys.setAsideHidden(key, namespace, hash) end
  if not moves.run(TO_PACKED, key, store, field, hash, value, expiresAt > 0 and expiresAt or nil, isNew) then return false end
  stubs.remove(store, field, hash)
  keys.onPacked(key, namespace, hash)
  local needsAnnouncingSoon = listeners.plainWrites and expiresAt > 0 and expiresAt - clock.now() < keys.MIN_TTL_MS * 0.9
  if needsAnnouncingSoon then keys.briefCount = keys.briefCount + 1 end
  return true
end

-- Strings up to this length are packed as they are written. Longer ones become records once they are idle.
function keys.maxShortBytes()
  return 2 * upstream.settings.value
end

-- Packs a plain short string if it may be and fits. Returns whether it did.
function keys.packString(key, namespace, hash)
  local length = namespaces.mayPackSmall(namespace, key) and redis.pcall('STRLEN', key)
  local value = type(length) == 'number' and length <= keys.maxShortBytes() and call('GET', key)
  local store = value and keys.storeFor(key, namespace, KEY_BYTES, FEW_KEYS)
  return store and keys.swap(store, key, namespace, hash, value)
end

-- As keys.locate, but a small key that is packed is made plain first, so that Redis can run a command on it.
function keys.locateUnpacked(key, namespace)
  local form, found, expiresAt = keys.locate(key, namespace)
  if form ~= 'packed' then return form, found end
  keys.unpackSmall(key, namespace, nil, found, expiresAt)
  return 'plain', records.typeOf(found)
end

-- Lets Redis run a write such as SET or EXPIRE, which treats a key as a whole and so works on a head too. The key is the
-- command's first unless one is given.
function keys.runNative(argv, namespace, key)
  local form, found = keys.locateUnpacked(key or argv[2], namespace)
  local reply = calls.native(argv)
  if form == 'head' then collections.reviewHead(found) end
  return reply
end

-- Makes a key plain, given what keys.locate returned. With a budget, a big key may take several calls. Returns whether
-- it is done.
function keys.unpackLocated(key, namespace, budget, form, found, expiresAt)
  if form == 'packed' then keys.unpackSmall(key, namespace, nil, found, expiresAt) end
  if form ~= 'head' then return true end
  collections.checkRoom(found)
  return collections.unpack(found, budget or math.huge)
end

-- The same, for a key that is yet to be located. With `smallOnly`, a big key stays as it is.
function keys.unpack(key, budget, smallOnly)
  local namespace = namespaces.of(key)
  if not namespace then return true end
  local form, found, expiresAt = keys.locate(key, namespace)
  return form == 'head' and smallOnly or keys.unpackLocated(key, namespace, budget, form, found, expiresAt)
end

return keys
