-- Going through a store: whole, in resumable steps, or at random.
-- Steps visit the sheets and then the lanes, the lanes together and in the order of the reversed
-- hash. In that order a shard is one interval, so splits and merges hide nothing from a walk.
local coding = require('storage.coding')
local crc32 = require('storage.crc32')
local entries = require('storage.entries')
local lanes = require('storage.lanes')
local pages = require('storage.pages')
local stores = require('storage.stores')

local SPACE = 2 ^ 24

-- A walk is at a part (a sheet's id, or SHARDS_PART) and a position in it.
local walk = { SHARDS_PART = pages.MAX_SHEETS, PARTS = pages.MAX_SHEETS + 1, END = SPACE }

local reversedBytes = setmetatable({}, { __index = function(known, byte)
  local result, left = 0, byte
  for _ = 1, 8 do result, left = result * 2 + left % 2, (left - left % 2) / 2 end
  known[byte] = result
  return result
end })

-- The low 24 bits, backwards.
function walk.reversed(number)
  local low, two, three = number % 256, number % 65536, number % SPACE
  return reversedBytes[low] * 65536 + reversedBytes[(two - low) / 256] * 256 + reversedBytes[(three - two) / 65536]
end

local reversed = walk.reversed

-- The index of the lane's shard that has a position, and the positions at which that shard starts and ends.
function walk.shardAt(store, lane, position)
  local _, index = lanes.shardOf(store, lane, reversed(position))
  local half = lane.span / 2
  local hasSplit = index >= half or index < lane.shards - half
  local size = SPACE / (hasSplit and lane.span or half)
  local first = position - position % size
  return index, first, first + size
end

-- Visits the entries from a position up to the nearest end of a shard. Returns that end, or nil after the last.
local function stepLanes(store, position, withValues, visit)
  local found, finish = {}, SPACE
  for _, lane in pairs(store.state.lanes) do
    if lane.count > 0 and lane.id ~= 's' then
      local index, first, last = walk.shardAt(store, lane, position)
      found[#found + 1], finish = { lane, index, first, last }, math.min(finish, last)
    end
  end
  local function accepts(stored)
    local place = reversed(crc32(stored))
    return place >= position and place < finish
  end
  for _, shard in ipairs(found) do
    local whole = shard[3] == position and shard[4] == finish
    entries.eachInShard(store, shard[1], shard[2], withValues, visit, not whole and accepts)
  end
  return finish < SPACE and finish or nil
end

-- The first page of a sheet that exists from a position on, and the slice of it to start with. Nil if there is none.
function walk.sliceAt(store, sheet, position)
  local slice = position % pages.SLICES
  local wanted = (position - slice) / pages.SLICES
  local number = pages.next(pages.layoutOf(store, sheet), wanted)
  return number, number == wanted and slice or 0
end

-- Takes one step from (part, position), which start at 0, and returns where to go on, or nil at the end.
-- step(sheet, position) takes it in a sheet, or in the lanes if that is nil. It returns the next position there, if any.
function walk.advance(store, part, position, step)
  local first
  for _, sheet in ipairs(store.state.sheets) do
    if sheet.id >= part and sheet.count > 0 and (not first or sheet.id < first.id) then first = sheet end
  end
  if first then
    position = step(first, first.id == part and position or 0)
    if position then return first.id, position end
    return first.id + 1, 0
  end
  position = step(nil, part == walk.SHARDS_PART and position % SPACE or 0)
  if position then return walk.SHARDS_PART, position end
end

-- One short step, as for walk.advance. Calls visit(field, value, expiresAt), which must not change the store.
function walk.step(store, part, position, withValues, visit)
  return walk.advance(store, part, position, function(sheet, from)
    if not sheet then return stepLanes(store, from, withValues, visit) end
    local number, slice = walk.sliceAt(store, sheet, from)
    if not number then return nil end
    pages.each(store, sheet, number, slice, function(field, value) visit(field, value) end)
    return number * pages.SLICES + slice + 1
  end)
end

-- Visits every entry.
function walk.all(store, withValues, visit)
  local function visitCell(field, value) visit(field, value) end
  for _, sheet in ipairs(store.state.sheets) do
    for _, number in ipairs(sheet.count > 0 and pages.numbersOf(store, sheet) or {}) do
      for slice = 0, pages.SLICES - 1 do pages.each(store, sheet, tonumber(number), slice, visitCell) end
    end
  end
  for _, lane in pairs(store.state.lanes) do
    for shard = 0, lane.count > 0 and lane.id ~= 's' and lane.shards - 1 or -1 do
      entries.eachInShard(store, lane, shard, withValues, visit)
    end
  end
end

-- The fields of one random shard or slice, weighted by size. It may be empty.
function walk.randomFields(store)
  local fields, ticket = {}, math.random() * stores.count(store)
  local function collect(field) fields[#fields + 1] = field end
  for _, sheet in ipairs(store.state.sheets) do
    ticket = ticket - sheet.count
    if ticket < 0 then
      local number = redis.call('ZRANDMEMBER', pages.layoutOf(store, sheet).directory)
      if number then pages.each(store, sheet, tonumber(number), math.random(0, pages.SLICES - 1), collect) end
      return fields
    end
  end
  for _, lane in pairs(store.state.lanes) do
    ticket = ticket - (lane.id == 's' and 0 or lane.count)
    if ticket < 0 then
      local shard, index = lanes.shardOf(store, lane, math.random(0, SPACE - 1))
      if lane.id == 'i' then return { redis.call('SRANDMEMBER', shard) or nil } end
      if store.state.kind == 'strings' or store.state.chunked then
        entries.eachInShard(store, lane, index, false, collect)
      else
        local stored = redis.call('HRANDFIELD', shard)
        fields[1] = stored and coding.decodeField(stored) or nil
      end
      return fields
    end
  end
  return fields
end

return walk
