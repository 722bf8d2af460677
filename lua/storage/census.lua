-- Counting and weighing what a store keeps in Redis.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local clock = require('common.clock')
local entries = require('storage.entries')
local introspection = require('common.introspection')
local lanes = require('storage.lanes')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call
local census = {}

-- Up to this many shards are read to leave out expired entries. Beyond, as in Redis, those count until swept.
local MAX_SHARDS_READ = 256
-- A slot with more keys than this is not listed. Its shards that have lost their manifest count as keys until they are freed.
local MAX_KEYS_LISTED = 256
local SAMPLES = 16
local DIGITS = { '0', '1', '2', '3', '4', '5', '6', '7', '8', '9' }

function census.layoutsOf(store)
  local layouts = { store.state.kind == 'bitmap' and bitmaps.layoutOf(store) or nil }
  for _, sheet in ipairs(store.state.sheets) do layouts[#layouts + 1] = pages.layoutOf(store, sheet) end
  return layouts
end

local function physicalKeysOf(store)
  local count = call('EXISTS', store.key, store.remainder, names.copyOf(store.key))
  if segmentKeys.isSegmented(store) then
    local isDoubtful = store.state.discarded or store.state.lacksParts or upstream.settings.eviction == 'all'
    return count + (isDoubtful and segmentKeys.countExisting or segmentKeys.countExpected)(store)
  end
  for _, layout in ipairs(census.layoutsOf(store)) do
    local listed = call('ZCARD', layout.directory)
    count = count + listed + math.min(listed, 1)
    -- Eviction may have taken pages that are still listed.
    for _, number in ipairs(upstream.settings.eviction == 'all' and call('ZRANGE', layout.directory, 0, -1) or {}) do
      count = count - 1 + call('EXISTS', layout.stem .. number)
    end
  end
  for _, lane in pairs(store.state.lanes) do
    for first = 0, lane.count > 0 and lane.shards - 1 or -1, calls.PART do
      local shardNames, stem = {}, nil
      for index = first, math.min(first + calls.PART, lane.shards) - 1 do
        -- Printing a number costs more than EXISTS does, so only every tenth name is printed. The rest change its last digit.
        if index % 10 == 0 then stem = string.sub(lanes.keyOf(store, lane, index), 1, -2) end
        shardNames[index - first + 1] = stem .. DIGITS[index % 10 + 1]
      end
      count = count + call('EXISTS', unpack(shardNames))
    end
  end
  return count
end

local function recount(store, lane)
  local isList, size, count = lanes.SHARDS[lane.id].type == 'list', 0, 0
  for index = 0, lane.shards - 1 do size = size + call(isList and 'LLEN' or 'HLEN', lanes.keyOf(store, lane, index)) end
  local mayMislead = lanes.EXPIRING[lane.id] and (lane.due or 0) < clock.now()
    or not isList and store.state.chunked and size ~= lane.fields
  if not mayMislead or lane.shards > MAX_SHARDS_READ then return isList and size / 2 or size * lane.count / lane.fields end
  for index = 0, lane.shards - 1 do entries.eachInShard(store, lane, index, false, function() count = count + 1 end) end
  return count
end

-- The store's count, or a count of the shards themselves where Redis may have expired or evicted some.
local function entriesOf(store)
  local count, eviction = stores.count(store), upstream.settings.eviction
  for _, lane in pairs(store.state.lanes) do
    local doubtful = eviction == 'all'
      or lanes.EXPIRING[lane.id] and (eviction == 'volatile' or lane.due and lane.due < clock.now())
    if doubtful and lane.count > 0 and lane.id ~= 's' then
      count = count - lane.count + recount(store, lane)
    end
  end
  return math.floor(count + 0.5)
end

-- A Cluster keeps no copy of a manifest, so eviction can leave a slot with shards that no store counts.
local function listedIn(place)
  if not upstream.settings.clustered or upstream.settings.eviction ~= 'all' then return nil end
  local listed, count = call('CLUSTER', 'GETKEYSINSLOT', names.slotOf(place), MAX_KEYS_LISTED), 0
  for _, key in ipairs(listed) do count = count + (names.isPhysical(key) and 1 or 0) end
  return #listed < MAX_KEYS_LISTED and count or nil
end

-- What to add to the number of physical keys in a place to get the number of logical ones.
function census.surplusIn(place)
  local packed, surplus = 0, 0
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, place)
    if store then packed, surplus = packed + entriesOf(store), surplus - physicalKeysOf(store) end
  end
  local physical = listedIn(place)
  if physical then return packed - physical end
  local generations = call('SMEMBERS', names.collections(place))
  for _, generation in ipairs(generations) do
    local store = stores.ofGeneration(generation, place)
    if store then surplus = surplus - physicalKeysOf(store) end
  end
  if names.placeOf(names.REGISTRY) == place then surplus = surplus - call('EXISTS', names.REGISTRY, names.REGISTRY_COPY) end
  surplus = surplus - call('EXISTS', place .. 'codings', place .. 'copy:codings', names.aside(place))
  return packed + surplus - math.min(#generations, 1)
end

local usage = introspection.bytesOf

-- The bytes that a store takes, estimated from a few of its shards and pages.
function census.bytesOf(store)
  local bytes = usage(store.key) + usage(store.remainder)
  if segmentKeys.isSegmented(store) and not store.state.discarded then
    bytes = bytes + require('maintenance.segment_checks').weigh(store)
  end
  for _, layout in ipairs(census.layoutsOf(store)) do
    local number = pages.next(layout, 0)
    if number then bytes = bytes + usage(layout.directory) + call('ZCARD', layout.directory) * usage(layout.stem .. number) end
  end
  for _, lane in pairs(store.state.lanes) do
    local samples = math.min(lane.shards, SAMPLES)
    for sample = 0, samples - 1 do
      bytes = bytes + usage(lanes.keyOf(store, lane, math.floor(sample * lane.shards / samples))) * lane.shards / samples
    end
  end
  return math.floor(bytes)
end

return census
