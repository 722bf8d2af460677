-- Checks that write nothing. Each finding is a code, which src/maintenance/verdict.ts puts into words.
-- Records are returned for the tool to decode, as a long one would hold Redis up.
local bitmaps = require('storage.bitmaps')
local clock = require('common.clock')
local coding = require('storage.coding')
local copies = require('storage.copies')
local crc32 = require('storage.crc32')
local heads = require('storage.heads')
local introspection = require('common.introspection')
local lanes = require('storage.lanes')
local manifests = require('storage.manifests')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local places = require('maintenance.places')
local records = require('storage.records')
local segmentChecks = require('maintenance.segment_checks')
local segmentKeys = require('storage.segment_keys')
local shards = require('storage.shards')
local stores = require('storage.stores')
local upstream = require('upstream')
local wholeness = require('storage.wholeness')

local call = redis.call
local verify = {}

local BUDGET = 80
local ENCODINGS = { hash = 'listpack', set = 'intset' }
-- For each lane, those that a lookup tries after it.
local LATER_LANES = { a = { 'l', 'x', 'e' }, l = { 'x', 'e' }, x = { 'e' }, e = {}, i = {} }
local found, shadowed

local function check(holds, code)
  if not holds then found[code] = true end
  return holds
end

-- An entry must be in no place that is looked at after its own.
local function checkAlone(store, field, laterLanes)
  local state, stored = store.state, coding.encodeField(field)
  for _, id in ipairs(laterLanes) do
    local lane, name = state.lanes[id], id == 'i' and field or stored
    check(not lane or lane.count == 0 or not shards.read(store, lane, name, crc32(name)), 'duplicate')
  end
  if state.kind ~= 'strings' then
    return check(call(state.kind == 'set' and 'SISMEMBER' or 'HEXISTS', store.remainder, field) == 0, 'duplicate')
  end
  local namespace = namespaces.byPattern[state.owner]
  local key = namespace and namespace.prefix .. field
  if key and check(namespace.matches(key) and names.placeOf(key) == store.place, 'foreign') then
    if call('EXISTS', key) == 1 then shadowed[#shadowed + 1] = key end
  end
end

local function checkShard(store, lane, index, reply)
  local shard, id, state = lanes.keyOf(store, lane, index), lane.id, store.state
  local deadline = call('PEXPIRETIME', shard)
  if deadline == -2 then return end
  local kind, expires = lanes.SHARDS[id].type, lanes.EXPIRING[id] or false
  local encoding = id ~= 's' and ENCODINGS[kind] and introspection.encodingOf(shard)
  check(not encoding or encoding == ENCODINGS[kind], 'encoding')
  check((deadline > 0) == expires, 'expiry')
  local items, step = lanes.readShard(store, lane, index)
  if not check(#items % step == 0, 'pairs') then return end
  local chunks, seen = 0, {}
  for at = 2, kind == 'hash' and #items or 0, 2 do
    local tag, count = string.byte(items[at], 1, 2)
    chunks = chunks + (coding.chunkOwner(items[at - 1]) and -1 or tag == 247 and count - 1 or 0)
  end
  reply.fields = reply.fields + select(2, lanes.measure(store, lane, items, step))
  if not check(chunks == 0, 'chunks') then return end
  shards.each(store, lane, index, function(field, stored)
    reply.entries = reply.entries + 1
    check(select(2, lanes.shardOf(store, lane, crc32(field))) == index, 'placement')
    check(not seen[field], 'duplicate')
    seen[field] = true
    if id == 's' then return end
    local expiresAt
    if expires then
      expiresAt, stored = coding.splitExpiring(store, stored)
      check(lane.due and lane.due <= expiresAt and deadline >= expiresAt, 'expiry')
    end
    local slot = coding.tableSlot(stored)
    local value = check(not slot or state.tables[slot], 'table') and coding.decodeValue(store, stored)
    if expiresAt and expiresAt < clock.now() then return end
    checkAlone(store, id == 'i' and field or coding.decodeField(field), LATER_LANES[id])
    if type(value) ~= 'table' then return end
    local named, codingId = pcall(records.codingOf, value)
    if check(named and state.hasRecords, 'record') then table.insert(reply.records, { coding = codingId, stored = stored }) end
  end)
end

-- Returns whether the page is there.
local function checkPage(layout, number)
  local page = pages.nameOf(layout, number)
  local size = call('STRLEN', page)
  check(size == layout.cells * #layout.blank and call('PTTL', page) == -1, size == 0 and 'lostPage' or 'page')
  return size > 0
end

-- Each of these checks a part from `at` on, and returns where to go on, or nil at its end.
local function checkLane(store, lane, at, reply)
  reply.count, reply.shards, reply.statedFields = lane.count, lane.shards, lane.fields
  reply.overdue = lane.due and lane.due < clock.now()
  for index = at, lane.shards - 1 do
    if reply.fields + 2 * (index - at) >= BUDGET then return index end
    reply.next = index + 1
    checkShard(store, lane, index, reply)
  end
end

local function checkSheet(store, sheet, at, reply)
  reply.count = sheet.count
  local layout, wanted = pages.layoutOf(store, sheet), math.floor(at / pages.SLICES)
  local number = pages.next(layout, wanted)
  if not number then return nil end
  local slice = number == wanted and at % pages.SLICES or 0
  if not checkPage(layout, number) then return (number + 1) * pages.SLICES end
  local laterLanes = { 'a', 'l', 'x', 'e', store.state.kind == 'set' and 'i' or nil }
  pages.each(store, sheet, number, slice, function(field, value)
    reply.entries = reply.entries + 1
    check(sheet.kind ~= 'word' or pages.codesOf(layout)[value], 'vocabulary')
    check(not store.state.sheets[2] or pages.find(store, field) == sheet, 'duplicate')
    checkAlone(store, field, laterLanes)
  end)
  return number * pages.SLICES + slice + 1
end

local function checkBitmap(store, at)
  local state, layout = store.state, bitmaps.layoutOf(store)
  for _ = 1, BUDGET do
    local number = pages.next(layout, at)
    if not number then return nil end
    checkPage(layout, number)
    check(number >= state.unpaged and number * pages.SIZE < state.length, 'page')
    at = number + 1
  end
  return at
end

local function checkManifest(store, reply)
  local state, pattern = store.state, places.patternOf(store, {})
  check(pattern and (upstream.settings.clustered or copies.get(names.REGISTRY, pattern)), 'unregistered')
  check(call('PTTL', store.key) < 0 and call('PTTL', store.remainder) < 0, 'expiry')
  check(not state.tableSlot or state.tables[state.tableSlot], 'table')
  for field, id in pairs(manifests.fieldsOf(state)) do
    check(manifests.find(store, field, id), string.find(field, '^table') and 'table' or 'vocabulary')
  end
  reply.parts = { state.kind == 'bitmap' and 'bitmap' or segmentKeys.isSegmented(store) and 'segments' or nil }
  for id in pairs(state.lanes) do table.insert(reply.parts, id) end
  for _, sheet in ipairs(state.sheets) do table.insert(reply.parts, sheet.id) end
  check(not state.lacksParts, 'partial')
  if state.kind == 'strings' then return end
  check(heads.isBare(state.owner) and (state.kind == 'bitmap' or state.draining or stores.count(store) > 0), 'head')
  check(not wholeness.lacksRemainder(store), 'partial')
  check(not state.pages or call('ZCARD', bitmaps.layoutOf(store).directory) >= state.pages, 'partial')
  local kind = call('TYPE', store.remainder).ok
  check(kind == 'none' or kind == (state.kind == 'bitmap' and 'string' or state.kind), 'remainder')
end

-- { store, part, at }: checks a step of a lane, a sheet or a bitmap's pages, or without `part` the manifest.
function verify.step(request)
  local store, part = places.need(request), request.part
  if not store or places.isOrphan(store) then return { gone = true } end
  local state = store.state
  found, shadowed = {}, {}
  local reply = { found = found, shadowed = shadowed, records = {}, entries = 0, fields = 0, count = 0, shards = 0,
    churn = state.churn, version = state.generation .. state.moves }
  local lane, sheet = part and state.lanes[part], pages.sheetOf(store, part)
  local readable = pcall(function()
    if not part then return checkManifest(store, reply) end
    if part == 'segments' then
      reply.next, reply.entries = segmentChecks.verify(store, request.at, check)
      return
    end
    reply.next = lane and checkLane(store, lane, request.at, reply) or sheet and checkSheet(store, sheet, request.at, reply)
      or part == 'bitmap' and checkBitmap(store, request.at) or nil
  end)
  check(readable, 'unreadable')
  return reply
end

return verify
