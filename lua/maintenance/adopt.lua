-- Finding plain keys and remainders, and taking them in. Writing steps answer as those of refine.lua do.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local collections = require('storage.collections')
local cutting = require('storage.cutting')
local entries = require('storage.entries')
local garbage = require('storage.garbage')
local indexes = require('storage.indexes')
local introspection = require('common.introspection')
local keys = require('storage.keys')
local kinds = require('storage.segment_kinds')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local pinned = require('storage.pinned')
local places = require('maintenance.places')
local refine = require('maintenance.refine')
local remainders = require('storage.remainders')
local scans = require('entry.scans')
local stores = require('storage.stores')

local call = redis.call
local adopt = {}

local KEYS_A_STEP, BYTES_A_STEP, MEMBERS_A_STEP = 128, 65536, 96
local BITMAP_PROBES = 32

local function sizeOf(key, kind)
  return call(kind == 'set' and 'SCARD' or 'HLEN', key)
end

local function isStable(key)
  return names.isStable(names.placeOf(key))
end

-- The description of a key that might be worth a head, or nil. `bytes` is set for a string.
local function bigKeyOf(key, kind, bytes, request)
  if kinds[kind] then
    return cutting.suits(key, kind) and { key = key, kind = kind, size = call(kinds[kind].size, key) } or nil
  end
  local isBig = bytes and bytes >= bitmaps.MIN_BYTES
    or (kind == 'hash' or kind == 'set') and introspection.encodingOf(key) == 'hashtable'
  if not isBig then return nil end
  local isPinned = pinned.plain[key] and not collections.isEvictable(key) or nil
  local size = (isPinned or refine.mayPack(key, request)) and (bytes or sizeOf(key, kind))
  return size and size > collections.leastSize() and { key = key, kind = kind, size = size, pinned = isPinned } or nil
end

-- { cursor, mostBytes }: lists by pattern the strings that take at most so much memory, and the keys that might
-- become heads, and counts all that might be packed. No key is read, so each keeps its idle time.
function adopt.scan(request)
  local page = call('SCAN', request.cursor, 'COUNT', KEYS_A_STEP)
  local strings, big, packable = {}, {}, 0
  for _, key in ipairs(page[2]) do
    local namespace = not names.isPhysical(key) and namespaces.of(key)
    -- In a slot that is migrating, the reply may be an error.
    local kind = namespaces.packs(namespace, key) and redis.pcall('TYPE', key).ok
    local bytes = kind == 'string' and introspection.bytesOf(key) - #key
    if not (bytes and bytes <= request.mostBytes) then
      big[#big + 1] = bigKeyOf(key, kind, bytes, request)
    elseif namespaces.mayPack(namespace, key) then
      local found = strings[namespace.pattern] or { pattern = namespace.pattern, fieldAt = #namespace.prefix, keys = {} }
      strings[namespace.pattern], found.keys[#found.keys + 1] = found, key
    end
    if kind and kind ~= 'stream' then packable = packable + 1 end
  end
  local listed = {}
  for _, found in pairs(strings) do listed[#listed + 1] = found end
  return { strings = listed, big = big, packable = packable, seen = #page[2], cursor = page[1] }
end

-- { keys }: those that are still short strings, as fields, and their values.
function adopt.values(request)
  local fields, values = {}, {}
  for _, key in ipairs(request.keys) do
    local length = redis.pcall('STRLEN', key)
    local value = type(length) == 'number' and length <= keys.maxShortBytes() and call('GET', key)
    if value then fields[#fields + 1], values[#values + 1] = key, value end
  end
  return { fields = fields, values = values }
end

local function packInto(namespace, group, request)
  local place, packed = places.placeOf(group.slot), 0
  if not names.isStable(place) then return 0 end
  local found = stores.ofStrings(namespace, place)
  local store = found or stores.create('strings', namespace.pattern, namespace, place)
  refine.resume(store)
  if group.coded and not next(store.state.tables) then refine.install(store, request.table) end
  for _, key in ipairs(group.keys) do
    local left = call('PTTL', key)
    if (left == -1 or left >= keys.MIN_TTL_MS) and keys.packString(key, namespace) then packed = packed + 1 end
  end
  if packed == 0 and not found then garbage.deleteEmptied(store) end
  return packed
end

-- { pattern, groups = { { slot, keys, coded } }, table, codes }
function adopt.strings(request)
  local namespace, changed = namespaces.byPattern[request.pattern], 0
  if not (namespace and namespace.packing) then return end
  for _, group in ipairs(request.groups) do changed = changed + packInto(namespace, group, request) end
  return { changed = changed }
end

-- { key or a reference, kind, cursor }: the next entries of a plain hash or set, or of a remainder.
-- `skipped` counts those that are too long to pack.
function adopt.members(request)
  local store = not request.key and places.open(request)
  local key, isSet = store and store.remainder or request.key and isStable(request.key) and request.key, request.kind == 'set'
  if not key or call('TYPE', key).ok ~= request.kind then return end
  -- A hash whose last fields expire during this call has no size left.
  local count = math.ceil(BYTES_A_STEP * sizeOf(key, request.kind) / math.max(introspection.bytesOf(key), 1))
  local page = call(isSet and 'SSCAN' or 'HSCAN', key, request.cursor, 'COUNT', math.max(1, math.min(count, MEMBERS_A_STEP)))
  local reply, items = { fields = {}, values = {}, skipped = 0, next = page[1] ~= '0' and page[1] or nil }, page[2]
  for at = 1, #items, isSet and 1 or 2 do
    local value = isSet and '' or items[at + 1]
    if #items[at] + #value <= entries.MAX_VALUE_BYTES then
      reply.fields[#reply.fields + 1], reply.values[#reply.values + 1] = items[at], value
    else
      reply.skipped = reply.skipped + 1
    end
  end
  return reply
end

local function absorb(store, request)
  local isSet, items = store.state.kind == 'set', {}
  for index, found in ipairs(calls.callWith(isSet and 'SMISMEMBER' or 'HMGET', store.remainder, request.fields)) do
    if found and found ~= 0 then
      items[#items + 1] = request.fields[index]
      if not isSet then items[#items + 1] = found end
    end
  end
  return { changed = remainders.absorb(store, items) }
end

-- { fields, codes }
adopt.absorb = refine.step(true, absorb)

local function mayAdopt(request)
  return isStable(request.key) and call('TYPE', request.key).ok == request.kind and refine.mayPack(request.key, request)
end

-- { key, kind, fields, table, codes }: packs the first fields too. `next` is the generation.
function adopt.collection(request)
  if not mayAdopt(request) then return refine.refusalFor(request.key) end
  if scans.areUnderWay() then return refine.WAIT end
  local reply
  local store = collections.create(request.key, request.kind, namespaces.of(request.key), function(created)
    if request.table then refine.install(created, request.table) end
    reply = absorb(created, request)
  end)
  refine.settle(store)
  return not store.state.discarded and { changed = reply.changed, next = store.state.generation } or nil
end

-- { key, kind }: gives a head to a string if most of the pages that are probed are all zero.
function adopt.bitmap(request)
  if not mayAdopt(request) then return refine.refusalFor(request.key) end
  local key, used = request.key, 0
  local count = math.floor(call('STRLEN', key) / pages.SIZE)
  for probe = 0.5, BITMAP_PROBES do
    local first = math.floor(probe * count / BITMAP_PROBES) * pages.SIZE
    if call('BITCOUNT', key, numbers.decimal(first), numbers.decimal(first + pages.SIZE - 1)) > 0 then used = used + 1 end
  end
  if used > BITMAP_PROBES / 2 then return end
  return { changed = 1, next = collections.create(key, 'bitmap', namespaces.of(key)).state.generation }
end

adopt.reserveForIndex = indexes.reserve

return adopt
