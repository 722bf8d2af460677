-- Lists the names of a store's small keys, for SCAN and KEYS. It goes the same way as storage.walk, but reads values
-- only if it must know their type or expiry, and decodes none.
-- A `search` has:
--   matches, start  What glob.compile gives for its pattern. `matches` is nil if every name will do.
--   type            The one type that is wanted, if there is one.
--   found           The list to which names are added.
--   onStub          Called with each matching name that has a stub. Only keynames.step needs it.
--   visited         The number of entries that were looked at so far.
local clock = require('common.clock')
local coding = require('storage.coding')
local crc32 = require('storage.crc32')
local lanes = require('storage.lanes')
local pages = require('storage.pages')
local records = require('storage.records')
local shards = require('storage.shards')
local walk = require('storage.walk')

local byte, format, sub, decodeField = string.byte, string.format, string.sub, coding.decodeField
local keynames = {}

local HASH, SPACE = lanes.SHARDS.a, walk.END
-- However low its COUNT, a step may take this many entries. A shard that is larger than the step is read again and again.
local LEAST_STEP = 256

-- Whether a name that starts with `head` could match.
function keynames.mayMatch(search, head)
  local shared = math.min(#search.start, #head)
  return sub(search.start, 1, shared) == sub(head, 1, shared)
end

local function wantsStrings(search)
  return not search.type or search.type == 'string'
end

local function isRelevant(store, lane, search)
  return lane.count > 0 and (lane.id == 's' or wantsStrings(search) or store.state.hasRecords)
end

-- The stored fields of a shard's entries that are live and have the wanted type, the step between them in that list,
-- and the number of the other entries.
local function fieldsIn(store, lane, index, search)
  local isExpiring, kind = lanes.EXPIRING[lane.id], lanes.SHARDS[lane.id]
  local mayHaveExpired = isExpiring and (lane.due or 0) < clock.now()
  local needsType = search.type and lane.id ~= 's' and store.state.hasRecords
  if not mayHaveExpired and not needsType and not (kind == HASH and store.state.chunked) then
    if kind == HASH then return redis.call('HKEYS', lanes.nameOf(store, lane, index)), 1, 0 end
    local items, step = lanes.readShard(store, lane, index)
    return items, step, 0
  end
  local fields, passedOver, typeByCoding, now = {}, 0, {}, isExpiring and clock.now()
  shards.each(store, lane, index, function(field, stored)
    local isWanted = true
    if isExpiring then
      local expiresAt
      expiresAt, stored = coding.splitExpiring(store, stored, 2)
      isWanted = expiresAt >= now
    end
    if isWanted and needsType then
      local tag, number = byte(stored, 1, 2)
      local own = tag ~= coding.RECORD and 'string' or typeByCoding[number]
      if not own then
        own = records.typeOf(coding.decodeValue(store, stored))
        typeByCoding[number] = own
      end
      isWanted = own == search.type
    end
    if isWanted then fields[#fields + 1] = field else passedOver = passedOver + 1 end
  end)
  return fields, 1, passedOver
end

-- Adds the names in a shard. With `from` and `to`, it adds only those between these positions of a walk.
local function addShard(store, prefix, lane, index, search, from, to)
  local fields, step, passedOver = fieldsIn(store, lane, index, search)
  local found, matches, onStub = search.found, search.matches, lane.id == 's' and search.onStub
  for at = 1, #fields, step do
    local name = prefix .. decodeField(fields[at])
    if not matches or matches(name) then
      local position = from and walk.reversed(crc32(fields[at]))
      if not position or position >= from and position < to then
        if onStub then onStub(name) else found[#found + 1] = name end
      end
    end
  end
  search.visited = search.visited + #fields / step + passedOver
end

-- Adds the names from a position on, about `count` of them. Returns the position to go on from, or nil at the end.
local function stepLanes(store, prefix, search, position, count)
  local relevant, nearestEnd, furthestEnd, fields = {}, SPACE, 0, 0
  for _, lane in pairs(store.state.lanes) do
    if isRelevant(store, lane, search) then
      local _, _, last = walk.shardAt(store, lane, position)
      relevant[#relevant + 1], fields = lane, fields + math.max(lane.fields, 1)
      nearestEnd, furthestEnd = math.min(nearestEnd, last), math.max(furthestEnd, last)
    end
  end
  if not relevant[1] then return nil end
  -- Shards start at multiples of a power of two, so a step of such a size cuts as few of them as can be.
  local size = 2 ^ (select(2, math.frexp(SPACE * math.max(count, LEAST_STEP) / fields)) - 1)
  local finish = math.min(math.max(position - position % size + size, nearestEnd), furthestEnd)
  for _, lane in ipairs(relevant) do
    local at = position
    while at < finish do
      local index, first, last = walk.shardAt(store, lane, at)
      local isWhole = first >= position and last <= finish
      addShard(store, prefix, lane, index, search, not isWhole and position, finish)
      at = last
    end
  end
  return finish < SPACE and finish or nil
end

local function asFormat(text)
  return (string.gsub(text, '%%', '%%%%'))
end

-- Adds the names in some slices of a page.
local function addSlices(store, prefix, sheet, number, slice, slices, search)
  local layout, width = pages.layoutOf(store, sheet), sheet.width
  local bytes, firstCell = pages.readSlices(store, layout, number, slice, slices)
  local found, matches, blank, visited = search.found, search.matches, layout.blank, 0
  local nameFormat = asFormat(prefix .. sheet.before) .. layout.idFormat .. asFormat(sheet.after)
  local id = number * layout.cells + firstCell
  for at = 1, #bytes - width + 1, width do
    if byte(bytes, at) ~= 255 or sub(bytes, at, at + width - 1) ~= blank then
      local name = format(nameFormat, id)
      if not matches or matches(name) then found[#found + 1] = name end
      visited = visited + 1
    end
    id = id + 1
  end
  search.visited = search.visited + visited
end

local function mayHaveMatch(prefix, sheet, search)
  return sheet.count > 0 and wantsStrings(search) and keynames.mayMatch(search, prefix .. sheet.before)
end

local function stepSheet(store, prefix, sheet, search, position, count)
  if not mayHaveMatch(prefix, sheet, search) then return nil end
  local number, slice = walk.sliceAt(store, sheet, position)
  if not number then return nil end
  local cellsEach = pages.layoutOf(store, sheet).cells / pages.SLICES
  local slices = math.min(math.ceil(math.max(count, LEAST_STEP / 2) / cellsEach), pages.SLICES - slice)
  addSlices(store, prefix, sheet, number, slice, slices, search)
  return number * pages.SLICES + slice + slices
end

-- As walk.step, for a step of about `count` entries. `prefix` is that of the store's namespace.
function keynames.step(store, prefix, search, part, position, count)
  return walk.advance(store, part, position, function(sheet, from)
    if sheet then return stepSheet(store, prefix, sheet, search, from, count) end
    return stepLanes(store, prefix, search, from, count)
  end)
end

-- Adds all the names. With `share`, which is { index, count }, it takes one of so many shares of the pages and shards.
function keynames.addAll(store, prefix, search, share)
  local index, count = share and share.index or 0, share and share.count or 1
  for _, sheet in ipairs(store.state.sheets) do
    local listed = mayHaveMatch(prefix, sheet, search) and pages.numbersOf(store, sheet) or {}
    for at = index + 1, #listed, count do addSlices(store, prefix, sheet, tonumber(listed[at]), 0, pages.SLICES, search) end
  end
  for _, lane in pairs(store.state.lanes) do
    for shard = index, lane.id ~= 's' and isRelevant(store, lane, search) and lane.shards - 1 or -1, count do
      addShard(store, prefix, lane, shard, search)
    end
  end
end

return keynames
