-- Removing expired keys, and recounting what Redis may have expired or evicted by itself.
local calls = require('common.calls')
local clock = require('common.clock')
local coding = require('storage.coding')
local events = require('storage.events')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local listeners = require('listeners')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local places = require('maintenance.places')
local shards = require('storage.shards')
local stores = require('storage.stores')

local call = redis.call
local audit = {}

local BUDGET, SHARD_COST, MERGE_COST = 200, 8, 100
local LEAST_FILL = 0.6

-- While clients listen for expiries, an audit lists the keys that are due within this time. A key is packed only if it
-- has longer to live, so audits that come more often miss none.
function audit.lookahead()
  return listeners.plainWrites and keys.MIN_TTL_MS or 0
end

local function noteExpiry(key, expiresAt, soon)
  if expiresAt >= soon.now then
    soon.keys[#soon.keys + 1], soon.times[#soon.times + 1] = key, expiresAt
  elseif call('EXISTS', key) == 0 then
    events.announce(key, 'expired', 'x')
  end
end

-- Takes out of a shard what has expired. Returns how many entries that were.
local function weed(store, lane, index, soon)
  local gone, kept, isGone, now, progress = {}, {}, {}, clock.now(), lane.audit
  local namespace, horizon, isDue = soon and namespaces.byPattern[store.state.owner], now + audit.lookahead(), false
  shards.each(store, lane, index, function(field, stored)
    local expiresAt = coding.splitExpiring(store, stored)
    if namespace and expiresAt < horizon then
      noteExpiry(namespace.prefix .. coding.decodeField(field), expiresAt, soon)
      isDue = true
    end
    if expiresAt < now then
      gone[#gone + 1], isGone[field] = field, true
    else
      kept[#kept + 1], kept[#kept + 2], progress.due = field, stored, math.min(progress.due or expiresAt, expiresAt)
    end
  end)
  local shard, removed = lanes.nameOf(store, lane, index), #gone
  if isDue then lanes.outlast(shard, now + shards.ANNOUNCING_MS) end
  if removed > 0 and lane.id == 'e' then
    local _, before = lanes.measure(store, lane, lanes.readShard(store, lane, index))
    lanes.rebuild(store, lane, index, kept)
    lanes.adjust(lane, index, -removed, select(2, lanes.measure(store, lane, kept, 2)) - before)
  elseif removed > 0 then
    for _, field in ipairs(store.state.chunked and call('HKEYS', shard) or {}) do
      if isGone[coding.chunkOwner(field) or false] then gone[#gone + 1] = field end
    end
    lanes.adjust(lane, index, -removed, -calls.callWith('HDEL', shard, gone))
  end
  return removed
end

local function auditShard(store, lane, work)
  local progress, kind = lane.audit, lanes.SHARDS[lane.id]
  local removed = lanes.EXPIRING[lane.id] and weed(store, lane, progress.at, work.soon) or 0
  local isRead = lanes.EXPIRING[lane.id] or not kind.size or store.state.chunked
  local count = not isRead and call(kind.size, lanes.nameOf(store, lane, progress.at))
  local fields = count
  if isRead then count, fields = lanes.measure(store, lane, lanes.readShard(store, lane, progress.at)) end
  progress.at, progress.count, progress.fields = progress.at + 1, progress.count + count, progress.fields + fields
  work.seen, work.removed = work.seen + (isRead and count or 0) + removed, work.removed + removed
  work.budget = work.budget - SHARD_COST - (isRead and fields + removed or 0)
end

-- { store, lane, merging }: one step of a lane's audit, or of the merging that follows it.
function audit.lane(request)
  local store = places.need(request)
  local lane = store and store.state.lanes[request.lane]
  local work = { budget = BUDGET, seen = 0, removed = 0, done = not lane, merging = request.merging }
  if not lane then return work end
  if not work.merging then
    work.soon = listeners.plainWrites and { now = clock.now(), keys = {}, times = {} } or nil
    lane.audit = lane.audit or { at = 0, count = 0, fields = 0 }
    while work.budget > 0 and lane.audit.at < lane.shards do auditShard(store, lane, work) end
    if lane.audit.at < lane.shards then return work end
    -- Scans must still be able to tell that these stubs were evicted.
    local lostStubs = lane.id == 's' and lane.count - lane.audit.count or 0
    if lostStubs > 0 then store.state.lostStubs = (store.state.lostStubs or 0) + lostStubs end
    lane.count, lane.fields, lane.due, lane.audit = lane.audit.count, lane.audit.fields, lane.audit.due, nil
    work.merging = true
  end
  if lane.count == 0 then
    store.state.lanes[lane.id], work.done = nil, true
  end
  while work.budget > 0 and not work.done do
    work.budget, work.done = work.budget - MERGE_COST, not lanes.resize(store, lane, LEAST_FILL)
  end
  return work
end

local function expireFrom(store, lane, key, field, hash)
  local stored = lane and shards.read(store, lane, field, hash)
  if not stored or coding.splitExpiring(store, stored) >= clock.now() then return stored end
  shards.erase(store, lane, field, hash)
  if call('EXISTS', key) == 0 then events.announce(key, 'expired', 'x') end
  return true
end

-- { keys, hashes }: takes out and announces those that have expired. Each hash is that of a key's field.
function audit.expire(request)
  for index, key in ipairs(request.keys) do
    local hash = request.hashes[index]
    local namespace, place = namespaces.of(key), names.placeOf(key)
    local store = namespace and names.isStable(place) and stores.ofStrings(namespace, place)
    local field = store and coding.encodeField(string.sub(key, namespace.fieldAt))
    if store and not expireFrom(store, lanes.occupied(store, 'x'), key, field, hash) then
      expireFrom(store, lanes.occupied(store, 'e'), key, field, hash)
    end
  end
end

-- { store, sheet, tally }: counts one page of a sheet, and drops it from the directory if it was evicted.
-- Each cell that is filled meanwhile is added, so the new count is never too low.
function audit.sheet(request)
  local store = places.need(request)
  local sheet = store and pages.sheetOf(store, request.sheet)
  if not sheet then return { done = true } end
  local state, layout = store.state, pages.layoutOf(store, sheet)
  local version = state.generation .. state.moves
  sheet.filled = sheet.filled or 0
  local tally = request.tally or { version = version, filled = sheet.filled, page = 0, count = 0 }
  if tally.version ~= version then return { done = true, inexact = true } end
  local number = pages.next(layout, tally.page)
  if not number then
    sheet.count = math.min(sheet.count, tally.count + sheet.filled - tally.filled)
    sheet.isEstimate = sheet.count ~= tally.count and sheet.isEstimate or nil
    return { done = true, inexact = sheet.count ~= tally.count }
  end
  local bytes = call('GET', pages.nameOf(layout, number))
  if not bytes then pages.delete(layout, number) end
  tally.page, tally.count = number + 1, tally.count + pages.countIn(layout, bytes or '')
  return { tally = tally }
end

return audit
