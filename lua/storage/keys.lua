-- Logical keys: where one is, and its moves between the packed and the plain form.
-- A key that exists plain stays plain until compaction, which scans and WATCH rely on.
local collections = require('storage.collections')
local context = require('context')
local entries = require('storage.entries')
local events = require('storage.events')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local call, sub = redis.call, string.sub
local keys = {}

-- The value and expiry of a packed string, or nil. The key must not exist plain.
function keys.getPacked(key, namespace, hash, forWrite)
  local store = namespace and stores.ofStrings(namespace, names.placeOf(key))
  if store then return entries.get(store, sub(key, namespace.fieldAt), hash, forWrite) end
end

-- Returns one of: 'head', store; 'packed', value, expiry; 'plain', type; 'none'.
function keys.locate(key, namespace, hash, forWrite)
  local store = context.heads[key]
  if store then return 'head', store end
  local kind = call('TYPE', key).ok
  if kind == 'none' then
    local value, expiresAt = keys.getPacked(key, namespace, hash, forWrite)
    if value then return 'packed', value, expiresAt end
    return 'none'
  end
  store = kind == 'list' and namespace and collections.ofList(key)
  if store then return 'head', store end
  return 'plain', kind
end

-- The type that a client sees, given what keys.locate returned.
function keys.typeOf(form, found)
  if form == 'head' then return found.state.kind == 'bitmap' and 'string' or found.state.kind end
  return form == 'plain' and found or form == 'packed' and 'string' or 'none'
end

function keys.removePacked(key, namespace, hash)
  local store = stores.ofStrings(namespace, names.placeOf(key))
  return store and entries.remove(store, sub(key, namespace.fieldAt), hash)
end

-- Stores a string packed if it may be and fits, and returns whether it did. Either way no older packed
-- value is left. A key that `wasPacked` cannot be pinned, so it may stay packed.
function keys.putPacked(key, namespace, hash, value, expiresAt, wasPacked)
  if not namespace then return false end
  local place = names.placeOf(key)
  local store = stores.ofStrings(namespace, place)
  if not wasPacked and not namespaces.mayPack(namespace, key) then
    if store then entries.remove(store, sub(key, namespace.fieldAt), hash) end
    return false
  end
  -- On a Cluster, compaction makes a slot's store once the slot has keys enough to pay for it.
  if not store and not context.settings.clustered and #value <= 2 * context.settings.value then
    store = stores.create('strings', namespace.pattern, namespace, place)
  end
  return store and entries.put(store, sub(key, namespace.fieldAt), hash, value, expiresAt) or false
end

function keys.setPlain(key, value, expiresAt)
  if expiresAt then call('SET', key, value, 'PXAT', context.decimal(expiresAt)) else call('SET', key, value) end
end

-- Sets a key that does not exist plain. Returns whether it is packed.
function keys.putString(key, namespace, hash, value, expiresAt, wasPacked)
  local packed = keys.putPacked(key, namespace, hash, value, expiresAt, wasPacked)
  if not packed then keys.setPlain(key, value, expiresAt) end
  return packed
end

function keys.unpackString(key, namespace, hash, value, expiresAt)
  keys.removePacked(key, namespace, hash)
  events.muted(key, function() keys.setPlain(key, value, expiresAt) end)
end

-- Packs a plain string if it may be and fits. Returns whether it did.
function keys.packString(key, namespace, hash, wasPacked)
  if not (wasPacked or namespaces.mayPack(namespace, key)) then return false end
  local length = redis.pcall('STRLEN', key)
  local value = type(length) == 'number' and length <= entries.LONGEST_VALUE and call('GET', key)
  if not value then return false end
  local expiresAt = call('PEXPIRETIME', key)
  local packed = keys.putPacked(key, namespace, hash, value, expiresAt > 0 and expiresAt or nil, wasPacked)
  if packed then call('DEL', key) end
  return packed
end

-- Lets Redis run a write on a plain copy of the key, then packs the result. This is how the
-- options, errors and edge cases of most commands stay Redis's own.
function keys.runPlain(argv, namespace, hash, form, found, expiresAt)
  local key = argv[2]
  if form == 'packed' then keys.setPlain(key, found, expiresAt) end
  local reply = context.native(argv)
  if form == 'head' then
    collections.reclaimIfLost(found)
  elseif form ~= 'plain' and not keys.packString(key, namespace, hash, form == 'packed') and form == 'packed' then
    keys.removePacked(key, namespace, hash)
  end
  return reply
end

-- Makes a key plain. With a budget, a big collection may take several calls; returns whether it is done.
function keys.unpack(key, budget, stringsOnly)
  local namespace = namespaces.of(key)
  if not namespace then return true end
  local form, found, expiresAt = keys.locate(key, namespace)
  if form == 'packed' then keys.unpackString(key, namespace, nil, found, expiresAt) end
  if form ~= 'head' or stringsOnly then return true end
  collections.checkRoom(found)
  return collections.unpack(found, budget or math.huge)
end

return keys
