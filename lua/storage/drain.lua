-- Emptying a store a slice at a time. While it drains it takes no new entry and keeps its layout.
-- Clearing `state.draining` between slices leaves a whole store again.
local entries = require('storage.entries')
local lanes = require('storage.lanes')
local moves = require('storage.moves')
local pages = require('storage.pages')
local records = require('storage.records')

local call = redis.call
local drain = {}

-- The work of one slice is counted in entries. These count as so many.
local PAGE_COST, SHARD_COST = 4, 2

local function moveOut(destination, drained, remove)
  if drained[1] then moves.run({ write = destination.write, undo = destination.undo, remove = remove }, drained) else remove() end
end

-- Returns how many entries the slice of a page had.
local function drainSlice(store, sheet, number, slice, destination)
  local drained, first, last = {}, nil, nil
  pages.each(store, sheet, number, slice, function(field, value, offset)
    drained[#drained + 1], first, last = { field = field, value = value }, first or offset, offset
  end)
  if not first then return 0 end
  local page = pages.nameOf(pages.layoutOf(store, sheet), number)
  moveOut(destination, drained, function() call('SETRANGE', page, first, string.rep('\255', last - first + sheet.width)) end)
  sheet.count = sheet.count - #drained
  return #drained
end

local function drainSheet(store, sheet, destination, budget)
  local layout = pages.layoutOf(store, sheet)
  while budget > 0 do
    local number = pages.next(layout, 0)
    if not number then break end
    for slice = 0, pages.SLICES - 1 do
      if budget <= 0 then return budget end
      budget = budget - drainSlice(store, sheet, number, slice, destination)
    end
    pages.delete(layout, number)
    budget = budget - PAGE_COST
  end
  return budget
end

-- A shard is taken whole or, if it cannot be read, not at all. Returns the work that this was.
local function drainShard(store, lane, index, destination)
  local count, fields = lanes.measure(store, lane, lanes.readShard(store, lane, index))
  local drained, work = {}, lane.id == 's' and 0 or count
  if lane.id ~= 's' then
    entries.eachInShard(store, lane, index, true, function(field, value, expiresAt, stored)
      if type(value) == 'table' then value.items = records.itemsOf(value) end
      drained[#drained + 1] = { field = field, value = value, expiresAt = expiresAt }
      -- Decoding takes longer the more there is of it.
      work = work + (value.items and #value.items / 8 + #value.stored / 32 or math.max(#stored - 32, 0) / 4)
    end)
  end
  moveOut(destination, drained, function() call('DEL', lanes.nameOf(store, lane, index)) end)
  lanes.adjust(lane, index, -count, -fields)
  return work + SHARD_COST
end

local function drainLane(store, lane, destination, budget)
  local progress = store.state.draining
  progress[lane.id] = progress[lane.id] or 0
  while budget > 0 and progress[lane.id] < lane.shards do
    budget = budget - drainShard(store, lane, progress[lane.id], destination)
    progress[lane.id] = progress[lane.id] + 1
  end
  return budget
end

-- Moves about `budget` entries out. `destination` has the `write` and `undo` steps of that move (see storage.moves),
-- which each get a list of live entries, { field, value, expiresAt }. Returns whether all shards and pages are gone.
-- A count that is then left in the store is of entries that Redis has expired or evicted.
function drain.step(store, budget, destination)
  store.state.draining = store.state.draining or {}
  for _, sheet in ipairs(store.state.sheets) do budget = drainSheet(store, sheet, destination, budget) end
  for _, lane in pairs(store.state.lanes) do budget = drainLane(store, lane, destination, budget) end
  return budget > 0
end

return drain
