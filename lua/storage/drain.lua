-- Emptying a store a slice at a time. While it drains it takes no new entry and keeps its layout.
-- Clearing `state.draining` between slices leaves a whole store again.
local entries = require('storage.entries')
local lanes = require('storage.lanes')
local pages = require('storage.pages')
local records = require('storage.records')

local drain = {}

local function drainSheet(store, sheet, take, budget)
  local layout = pages.layoutOf(store, sheet)
  while budget > 0 do
    local number = pages.next(layout, 0)
    if not number then break end
    local page = pages.nameOf(layout, number)
    for slice = 0, take and pages.SLICES - 1 or -1 do
      if budget <= 0 then return budget end
      local first, last
      pages.each(store, sheet, number, slice, function(field, value, offset)
        take(field, value)
        first, last, budget, sheet.count = first or offset, offset, budget - 1, sheet.count - 1
      end)
      if first then redis.call('SETRANGE', page, first, string.rep('\255', last - first + sheet.width)) end
    end
    pages.delete(layout, number)
    budget = budget - 4
  end
  return budget
end

local function drainLane(store, lane, take, budget)
  local progress = store.state.draining
  progress[lane.id] = progress[lane.id] or 0
  while budget > 0 and progress[lane.id] < lane.shards do
    local index = progress[lane.id]
    if take and lane.id == 's' then
      local count = redis.call('SCARD', lanes.nameOf(store, lane, index))
      lanes.adjust(store, lane, index, -count, -count)
    elseif take then
      local count, fields = lanes.measure(store, lane, lanes.readShard(store, lane, index))
      -- A shard is taken whole or, if it cannot be read, not at all.
      local live = {}
      entries.eachInShard(store, lane, index, true, function(field, value, expiresAt, stored)
        if type(value) == 'table' then value.items = records.itemsOf(value) end
        live[#live + 1] = { field, value, expiresAt }
        budget = budget - (value.items and #value.items / 8 + #value.stored / 32 or math.max(#stored - 32, 0) / 4)
      end)
      for _, entry in ipairs(live) do take(entry[1], entry[2], entry[3]) end
      lanes.adjust(store, lane, index, -count, -fields)
      budget = budget - count
    end
    redis.call('DEL', lanes.nameOf(store, lane, index))
    progress[lane.id], budget = index + 1, budget - 2
  end
  return budget
end

-- Takes about `budget` entries out, calling take(field, value, expiresAt) for each live one.
-- Without `take` they are thrown away unread. Returns whether all shards and pages are gone;
-- a count that is then left in the store is of entries that Redis expired or evicted.
function drain.step(store, budget, take)
  store.state.draining = store.state.draining or {}
  for _, sheet in ipairs(store.state.sheets) do budget = drainSheet(store, sheet, take, budget) end
  for _, lane in pairs(store.state.lanes) do budget = drainLane(store, lane, take, budget) end
  return budget > 0
end

return drain
