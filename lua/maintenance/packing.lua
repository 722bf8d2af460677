-- Turning plain keys into records: the proxy reads them, codes them, and has them swapped if they are unchanged.
local collections = require('storage.collections')
local context = require('context')
local cutting = require('storage.cutting')
local heads = require('storage.heads')
local indexes = require('storage.indexes')
local introspection = require('common.introspection')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local records = require('storage.records')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local stubs = require('storage.stubs')
local upstream = require('upstream')

local call = redis.call
local packing = {}

-- A step ends after about a millisecond or two. Work is counted in bytes.
local STEP_BYTES, BYTES_A_KEY, BYTES_AN_ITEM = 131072, 512, 48
-- Of a Cluster's slot, to see whether it has enough for a store.
local MAX_KEYS_LISTED = 128
-- Redis's counter for a new key under an LFU policy.
local NEW_FREQUENCY, FULL_SHARE = 5, 0.8

-- On a Cluster, works out the key's slot once for all that follows.
local function enterPlaceOf(key)
  context.place = false
  context.place = names.placeOf(key)
  return names.isStable(context.place)
end

-- Returns the key's namespace if it may become a record now, and otherwise whether only a pin prevents that.
local function namespaceToPack(key)
  local namespace = not names.isPhysical(key) and namespaces.of(key)
  if not namespaces.packs(namespace, key) or upstream.settings.clustered and not enterPlaceOf(key) then return nil end
  if indexes.cover(key) and call('TYPE', key).ok == 'hash' then return nil end
  if namespaces.mayPackSmall(namespace, key) then return namespace end
  -- A big key that has its head is packed, however busy it is.
  return nil, call('TYPE', key).ok ~= 'stream'
end

-- What the proxy is given of a key: a string's bytes, or MessagePack of another type's items.
local function bytesOf(items)
  return type(items) == 'table' and cmsgpack.pack(items) or items
end

-- The items of a key that can become a record. A hash whose fields have all expired lingers until Redis reclaims it.
local function itemsOf(key, kind)
  local items = records.read(key, kind)
  return (type(items) ~= 'table' or items[1]) and items
end

-- A record has no expiry for each field.
local function hasFieldExpiry(key, items)
  if not upstream.settings.fieldExpiry then return false end
  local fields = {}
  for at = 1, #items, 2 do fields[#fields + 1] = items[at] end
  for _, left in ipairs(call('HTTL', key, 'FIELDS', #fields, unpack(fields))) do
    if left ~= -1 then return true end
  end
end

-- Under an LFU policy Redis keeps no idle time, and pins alone tell which keys are busy.
local function isIdle(key, seconds)
  local idle = seconds > 0 and redis.pcall('OBJECT', 'IDLETIME', key)
  return type(idle) ~= 'number' or idle >= seconds
end

-- In a full LFU cache, one look at a key that was used once would have it outlive every new one.
local function mustSpareNewKeys()
  local used, most = introspection.memory()
  return most > 0 and used > most * FULL_SHARE
end

local function isNew(key)
  local frequency = redis.pcall('OBJECT', 'FREQ', key)
  return type(frequency) == 'number' and frequency <= NEW_FREQUENCY
end

-- Packs a key that needs no coding from the proxy. Returns whether it is dealt with, and whether it was packed.
local function packHere(key, kind, namespace)
  if kind == 'string' then
    local isPacked = call('STRLEN', key) <= upstream.settings.value and keys.packString(key, namespace)
    return isPacked, isPacked
  end
  collections.grown(key, kind, namespace, 0)
  return context.heads[key] ~= nil, context.heads[key] ~= nil
end

-- Whether a key has segments, or is one to cut. maintenance.segments does the rest.
local function isForSegments(key, kind)
  if kind ~= 'stream' then return cutting.suits(key, kind) end
  local store = heads.storeOf(key, kind)
  return store and segmentKeys.isSegmented(store)
end

-- { cursor }: a page of SCAN.
function packing.scan(request)
  local page = call('SCAN', request.cursor, 'COUNT', 512)
  return { cursor = page[1], keys = page[2] }
end

local function readKeys(request, isScan)
  local seconds, leastTtl = request.idleSeconds, request.leastTtlMs
  local reply, budget = { seen = 0, packed = 0, busy = 0, ready = {}, segmented = {} }, STEP_BYTES
  local sparesNew = seconds > 0 and upstream.settings.eviction ~= 'none' and mustSpareNewKeys()
  for index, key in ipairs(request.keys) do
    if budget <= 0 then break end
    local namespace, isBusy = namespaceToPack(key)
    local left = namespace and call('PTTL', key)
    local kind = left and (left == -1 or left >= leastTtl) and call('TYPE', key).ok
    if not isScan and (kind or isBusy ~= nil) and isForSegments(key, kind or call('TYPE', key).ok) then
      reply.segmented[#reply.segmented + 1], isBusy = index - 1, false
    elseif left == -2 and not isScan then
      local store = stores.ofStrings(namespace, names.placeOf(key))
      if store then stubs.remove(store, string.sub(key, namespace.fieldAt)) end
    elseif kind and not isIdle(key, seconds) then
      isBusy = true
    elseif kind and not (sparesNew and isNew(key)) then
      local isDone, isPacked = false, false
      local isBig = not isScan and collections.isBig(key, kind)
      if isBig or not isScan and kind == 'string' then isDone, isPacked = packHere(key, kind, namespace) end
      local mayRead = not isDone and (not isBig or collections.isKeptPlain(key))
      local items = mayRead and not (kind == 'list' and heads.storeOf(key, kind)) and itemsOf(key, kind)
      local bytes = bytesOf(items)
      if items then
        local isUnordered = kind == 'hash' and introspection.encodingOf(key) == 'hashtable' or nil
        reply.ready[#reply.ready + 1] = { index = index - 1, type = kind, value = bytes, isUnordered = isUnordered }
      end
      if isPacked then reply.packed, budget = reply.packed + 1, kind == 'string' and budget - BYTES_A_KEY or 0 end
      budget = budget - (items and #bytes + (kind == 'string' and 1 or #items) * BYTES_AN_ITEM or 0)
    end
    reply.seen, reply.busy, budget = index, reply.busy + (isBusy and 1 or 0), budget - BYTES_A_KEY
  end
  return reply
end

-- { keys, idleSeconds, leastTtlMs }: reads the keys that are ready to pack, and big hashes and sets that fit a record.
function packing.read(request)
  return readKeys(request, true)
end

-- As packing.read, for keys whose pins have lapsed. It also packs what needs no coding, and drops stale stubs.
function packing.readIdle(request)
  return readKeys(request, false)
end

-- { swaps }: replaces each key with its record, unless its value has changed since it was read.
function packing.swap(request)
  local packed = 0
  for _, swap in ipairs(request.swaps) do
    local key, kind, body = swap.key, swap.type, swap.body
    local namespace = namespaceToPack(key)
    local items = namespace and itemsOf(key, kind)
    local isUnchanged = items and bytesOf(items) == swap.value and not (kind == 'hash' and hasFieldExpiry(key, items))
    local saving = isUnchanged and upstream.settings.clustered and introspection.bytesOf(key) - #key - #body
    local store = isUnchanged and keys.storeFor(key, namespace, saving, MAX_KEYS_LISTED)
    local record = store and records.make(store, swap.coding, body, kind == 'zset' and upstream.settings.hasOldScores)
    if record and keys.swap(store, key, namespace, swap.hash, record) then packed = packed + 1 end
  end
  return { packed = packed }
end

return packing
