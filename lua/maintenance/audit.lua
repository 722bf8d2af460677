-- Removing expired strings, and recounting what Redis may have expired or evicted by itself.
local coding = require('storage.coding')
local context = require('context')
local events = require('storage.events')
local lanes = require('storage.lanes')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local places = require('maintenance.places')
local shards = require('storage.shards')
local stores = require('storage.stores')

local call = redis.call
local audit = {}

local BUDGET, SHARD_COST, UNPACK_COST, MERGE_COST = 200, 8, 24, 100
local LEAST_FILL = 0.6

-- Writes a string out as a plain key, unless a client that bypassed the proxy has made one.
function audit.unpackString(key, value, expiresAt)
  events.muted(key, function()
    if expiresAt then call('SET', key, value, 'NX', 'PXAT', context.decimal(expiresAt)) else call('SET', key, value, 'NX') end
  end)
end

-- Takes out of a shard what has expired or, given the keys' `prefix`, unpacks as much as `work` allows.
-- Returns whether it finished, and the entries that are left.
local function weed(store, lane, index, work, prefix)
  local shard, gone, isGone, kept, due = lanes.nameOf(store, lane, index), {}, {}, 0, lane.audit.due
  local now = context.now()
  shards.each(store, lane, index, function(field, stored)
    local expiresAt, rest = coding.splitExpiring(store, stored)
    if prefix and work.budget > 0 then
      audit.unpackString(prefix .. coding.decodeField(field), coding.decodeValue(store, rest), expiresAt)
      work.budget = work.budget - UNPACK_COST
    elseif prefix or expiresAt >= now then
      kept, due = kept + 1, math.min(due or expiresAt, expiresAt)
      return
    end
    gone[#gone + 1], isGone[field] = field, true
  end)
  local removed = #gone
  if removed > 0 then
    for _, field in ipairs(store.state.chunked and call('HKEYS', shard) or {}) do
      if isGone[coding.chunkOwner(field) or false] then gone[#gone + 1] = field end
    end
    lanes.adjust(store, lane, index, -removed, -context.callWith('HDEL', shard, gone))
  end
  lane.audit.due, work.removed = due, work.removed + removed
  return not prefix or kept == 0, kept
end

local function auditShard(store, lane, work, prefix)
  local progress, before = lane.audit, work.removed
  local shard, finished, count = lanes.nameOf(store, lane, progress.at), true, nil
  if lane.id == 'x' then
    finished, count = weed(store, lane, progress.at, work, prefix)
  elseif store.state.chunked then
    count = 0
    for _, field in ipairs(call('HKEYS', shard)) do count = count + (coding.chunkOwner(field) and 0 or 1) end
  end
  if not finished then return end
  local fields = call('HLEN', shard)
  progress.at, progress.count, progress.fields = progress.at + 1, progress.count + (count or fields), progress.fields + fields
  work.seen = work.seen + (count or 0) + work.removed - before
  work.budget = work.budget - SHARD_COST - (count and fields + work.removed - before or 0)
end

-- { store, lane, merging }: one step of a lane's audit, or of the merging that follows it.
function audit.lane(request)
  local store = places.need(request)
  local lane = store and store.state.lanes[request.lane]
  local work = { budget = BUDGET, seen = 0, removed = 0, done = not lane, merging = request.merging }
  if not lane then return work end
  if not work.merging then
    -- Redis announces the expiry of plain keys only.
    local namespace = context.plainOnly and not places.isFull() and namespaces.byPattern[request.pattern]
    stores.change(store)
    lane.audit = lane.audit or { at = 0, count = 0, fields = 0 }
    while work.budget > 0 and lane.audit.at < lane.shards do auditShard(store, lane, work, namespace and namespace.prefix) end
    if lane.audit.at < lane.shards then return work end
    lane.count, lane.fields, lane.due, lane.audit = lane.audit.count, lane.audit.fields, lane.audit.due, nil
    work.merging = true
  end
  if lane.count == 0 then
    stores.change(store)
    store.state.lanes[lane.id], work.done = nil, true
  end
  while work.budget > 0 and not work.done do
    work.budget, work.done = work.budget - MERGE_COST, not lanes.resize(store, lane, LEAST_FILL)
  end
  return work
end

-- { store, sheet, tally }: counts one page of a sheet, and drops it from the directory if it was evicted.
-- Each cell that is filled meanwhile is added, so the new count is never too low.
function audit.sheet(request)
  local store = places.need(request)
  local sheet = store and pages.sheetOf(store, request.sheet)
  if not sheet then return { done = true } end
  local state, layout = store.state, pages.layoutOf(store, sheet)
  local version = state.generation .. state.moves
  if not sheet.filled then
    stores.change(store)
    sheet.filled = 0
  end
  local tally = request.tally or { version = version, filled = sheet.filled, page = 0, count = 0 }
  if tally.version ~= version then return { done = true, inexact = true } end
  local number = pages.next(layout, tally.page)
  if not number then
    stores.change(store)
    sheet.count = math.min(sheet.count, tally.count + sheet.filled - tally.filled)
    return { done = true, inexact = sheet.count ~= tally.count }
  end
  local bytes = call('GET', pages.nameOf(layout, number))
  if not bytes then pages.delete(layout, number) end
  for at = 1, #(bytes or ''), sheet.width do
    if string.sub(bytes, at, at + sheet.width - 1) ~= layout.blank then tally.count = tally.count + 1 end
  end
  tally.page = number + 1
  return { tally = tally }
end

return audit
