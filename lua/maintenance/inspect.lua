-- Reads for status, explain and tally. Records are returned for the caller to decode, as a long one would hold Redis up.
local census = require('storage.census')
local coding = require('storage.coding')
local collections = require('storage.collections')
local crc32 = require('storage.crc32')
local entries = require('storage.entries')
local glob = require('glob')
local heads = require('storage.heads')
local introspection = require('common.introspection')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local pinned = require('storage.pinned')
local places = require('maintenance.places')
local records = require('storage.records')
local segmentChecks = require('maintenance.segment_checks')
local segmentKeys = require('storage.segment_keys')
local shards = require('storage.shards')
local stores = require('storage.stores')
local upstream = require('upstream')
local walk = require('storage.walk')

local call = redis.call
local inspect = {}

-- A step ends after about this many entries, or bytes of records.
local MAX_ENTRIES, MAX_BYTES = 400, 65536
local SAMPLED_SHARDS, SAMPLES_A_SHARD = 4, 24

local usage = introspection.bytesOf

local function recordOf(value)
  return type(value) == 'table' and { coding = records.codingOf(value), stored = value.stored } or nil
end

-- Returns a list, and a function that adds an entry's sizes to it and returns whether it is full.
local function sampler()
  local samples, bytes = {}, 0
  return samples, function(field, value, expiresAt)
    local record = recordOf(value)
    if field then
      samples[#samples + 1] = { field = #field, expires = expiresAt ~= nil, record = record,
        value = not record and #value or nil, integer = not record and numbers.isInteger(value) }
      bytes = bytes + (record and #record.stored or 0)
    end
    return #samples >= MAX_ENTRIES or bytes >= MAX_BYTES
  end
end

local function sampleLane(store, lane)
  local samples, add = sampler()
  local draws, seen = math.min(lane.shards, SAMPLED_SHARDS), 0
  local stride = lane.count > MAX_ENTRIES / 2 and math.ceil(lane.count / lane.shards / SAMPLES_A_SHARD) or 1
  local function accepts()
    seen = seen + 1
    return (seen - 1) % stride == 0
  end
  for draw = 0, draws - 1 do
    if not add() then entries.eachInShard(store, lane, math.floor(draw * lane.shards / draws), true, add, accepts) end
  end
  return samples
end

local function sampleSheet(store, sheet)
  local samples, add = sampler()
  local number = pages.next(pages.layoutOf(store, sheet), 0)
  for slice = 0, number and pages.SLICES - 1 or -1 do
    if not samples[1] then pages.each(store, sheet, number, slice, function(field, value) add(field, value) end) end
  end
  return samples
end

-- { store }: the bytes that it takes, and for each lane and sheet its count and the sizes of a few entries.
function inspect.weigh(request)
  local store, parts = places.need(request), {}
  if not store then return { bytes = 0, remainder = 0 } end
  for id, lane in pairs(store.state.lanes) do
    if id ~= 's' and lane.count > 0 then
      parts[#parts + 1] = { lane = id, count = lane.count, samples = sampleLane(store, lane) }
    end
  end
  for _, sheet in ipairs(store.state.sheets) do
    parts[#parts + 1] = { count = sheet.count, samples = sampleSheet(store, sheet) }
  end
  local cut = segmentKeys.isSegmented(store) and { count = segmentChecks.countCut(store), entryBytes = store.state.entryBytes }
  return { bytes = census.bytesOf(store), remainder = usage(store.remainder), length = store.state.length, parts = parts,
    cut = cut or nil }
end

-- { store, lane, at }: the sizes of all entries in a few shards, and the next shard if there is one.
function inspect.measure(request)
  local store, samples, add = places.need(request), sampler()
  local lane = store and store.state.lanes[request.lane]
  for index = request.at, lane and lane.shards - 1 or -1 do
    if add() or index - request.at >= MAX_ENTRIES / 4 then return { samples = samples, next = index } end
    entries.eachInShard(store, lane, index, true, add)
  end
  return { samples = samples }
end

-- A fair sample of the database, and how many keys each stands for. A page of SCAN is fair only if it is the whole
-- database, since compaction packs keys in that order.
local function sampleKeys()
  local page = call('SCAN', 0, 'COUNT', MAX_ENTRIES)
  local sample = page[2]
  if page[1] == '0' then return sample, 1 end
  -- RANDOMKEY draws until it meets a key that has not expired. One call for each such key of the page bounds that.
  for at = 1, #sample do
    local key = redis.pcall('RANDOMKEY')
    if type(key) == 'string' then sample[at] = key end
  end
  return sample, call('DBSIZE') / math.max(#sample, 1)
end

-- The plain keys of each namespace by type, in a sample of the database that is scaled to its size.
function inspect.plainKeys()
  local found, sample, scale = {}, sampleKeys()
  for _, key in ipairs(sample) do
    local namespace = not names.isPhysical(key) and namespaces.of(key)
    local kind = namespace and names.isStable(names.placeOf(key)) and call('TYPE', key).ok
    if kind and not heads.storeOf(key, kind) then
      found[namespace.pattern] = found[namespace.pattern] or {}
      found[namespace.pattern][kind] = (found[namespace.pattern][kind] or 0) + scale
    end
  end
  local counts = {}
  for pattern, byType in pairs(found) do counts[#counts + 1] = { pattern = pattern, byType = byType } end
  return { counts = counts }
end

local function locateEntry(store, field, facts)
  local sheet, layout, page, _, cell = pages.find(store, field)
  if sheet and cell ~= layout.blank then
    facts.cell = { kind = sheet.kind, page = string.match(page, '%d+$'), bytes = #cell }
    return
  end
  field = coding.encodeField(field)
  local hash, lane, stored = crc32(field), nil, nil
  for _, id in ipairs(facts.expires and { 'x', 'e' } or { 'a', 'l' }) do
    if not stored then
      lane = store.state.lanes[id]
      stored = lane and shards.read(store, lane, field, hash)
    end
  end
  local value = facts.expires and select(2, coding.splitExpiring(store, stored)) or stored
  facts.shard = { index = select(2, lanes.shardOf(store, lane, hash)), of = lane.shards, bytes = #field + #stored,
    tag = string.byte(value) }
end

-- { key }: where and how it is kept.
function inspect.explain(request)
  local key, place = request.key, names.placeOf(request.key)
  if not names.isStable(place) then return names.UNSTABLE end
  local namespace = namespaces.of(key)
  local form, found, expiresAt = keys.locate(key, namespace)
  local facts = { pattern = namespace and namespace.pattern, form = form, type = keys.typeOf(form, found), bytes = usage(key) }
  facts.unselected = namespace and namespace.packing and not namespaces.packs(namespace, key) or nil
  if form == 'packed' then
    facts.record, facts.expires = recordOf(found), expiresAt ~= nil
    facts.size = not facts.record and #found or nil
    locateEntry(stores.ofStrings(namespace, place), string.sub(key, namespace.fieldAt), facts)
  elseif form == 'head' then
    local state = found.state
    facts.bytes, facts.shards, facts.pages = facts.bytes + census.bytesOf(found), 0, 0
    for _, lane in pairs(state.lanes) do facts.shards = facts.shards + lane.shards end
    for _, layout in ipairs(census.layoutsOf(found)) do facts.pages = facts.pages + call('ZCARD', layout.directory) end
    facts.packed, facts.size = stores.count(found), state.length or collections.size(found)
    if segmentKeys.isSegmented(found) then facts.packed, facts.segments = segmentChecks.countCut(found), state.segments end
    facts.coded, facts.draining = state.tableSlot ~= nil, state.draining ~= nil
  elseif form == 'plain' then
    local left = call('PTTL', key)
    facts.encoding, facts.evictable = introspection.encodingOf(key), collections.isEvictable(key)
    facts.brief, facts.tooLarge = left >= 0 and left < keys.MIN_TTL_MS, not records.read(key, found)
    facts.pinned = (pinned.plain[key] or pinned.big[key]) ~= nil
    facts.storeless = namespace and upstream.settings.clustered and not stores.ofStrings(namespace, place)
  end
  return facts
end

-- Counts values into a reply. Long ones are counted together, so that a step stays short.
local function tallier()
  local reply, indexOf = { values = {}, counts = {}, records = {}, long = 0, otherTypes = 0, missing = 0 }, {}
  local function add(value)
    if type(value) == 'table' then
      -- Coding adds three bytes at the most.
      local group = records.typeOf(value) ~= 'string' and 'otherTypes' or #value.stored > entries.MAX_VALUE_BYTES + 3 and 'long'
      if group then reply[group] = reply[group] + 1 else table.insert(reply.records, recordOf(value)) end
      return
    end
    local at = indexOf[value] or #reply.values + 1
    indexOf[value], reply.values[at], reply.counts[at] = at, value, (reply.counts[at] or 0) + 1
  end
  local function addKey(key)
    local form, found = keys.locate(key, namespaces.of(key))
    if form == 'packed' then return add(found) end
    local kind = keys.typeOf(form, found)
    local isShort = form == 'plain' and kind == 'string' and call('STRLEN', key) <= entries.MAX_VALUE_BYTES
    if isShort then return add(call('GET', key)) end
    local group = kind == 'string' and 'long' or kind == 'none' and 'missing' or 'otherTypes'
    reply[group] = reply[group] + 1
  end
  return reply, add, addKey
end

-- { store, match, part, position }: tallies a block of packed strings. A plain key of the same name wins.
function inspect.tallyPacked(request)
  local store, part, position, seen = places.need(request), request.part, request.position, 0
  local reply, add = tallier()
  local matches, _, prefix = request.match ~= request.pattern and glob.compile(request.match), namespaces.compile(request.pattern)
  local block, values = {}, {}
  while store and part and seen < MAX_ENTRIES do
    part, position = walk.step(store, part, position, true, function(field, value)
      local key = prefix .. field
      if not matches or matches(key) then block[#block + 1], values[#block + 1] = key, value end
      seen = seen + 1 + (type(value) == 'table' and #value.stored / 128 or 0)
    end)
    seen = seen + 4
  end
  local anyPlain = block[1] and call('EXISTS', unpack(block)) > 0
  for at, key in ipairs(block) do
    if not anyPlain or call('EXISTS', key) == 0 then add(values[at]) end
  end
  reply.next = store and part and { part = part, position = position } or nil
  return reply
end

-- { keys } or { match, cursor }: tallies those keys, or a block of the plain keys that match.
-- Keys in a slot that is not stable are listed instead.
function inspect.tallyKeys(request)
  local reply, _, addKey = tallier()
  local page = request.match and call('SCAN', request.cursor, 'COUNT', 150, 'MATCH', request.match) or { '0', request.keys }
  reply.cursor, reply.unstable = page[1], {}
  for _, key in ipairs(page[2]) do
    if names.isPhysical(key) then
      reply.missing = reply.missing + 1
    elseif names.isStable(names.placeOf(key)) then
      addKey(key)
    else
      table.insert(reply.unstable, key)
    end
  end
  return reply
end

return inspect
