-- Takes a store's counts anew, for a state that comes from a copy or whose lost parts were given up. No count may be too
-- low, since a lane or a sheet that counts as empty is not read. Where an exact count of small keys would hold Redis up,
-- the sweeper's audit finishes the job. A big key's count is its size, and so is always exact.
local lanes = require('storage.lanes')
local pages = require('storage.pages')

local call = redis.call

local MAX_SHARDS_READ, MAX_PAGES_READ = 256, 32

local function recountLane(store, lane)
  local kind, isSmall = lanes.SHARDS[lane.id], lane.shards <= MAX_SHARDS_READ or store.state.kind ~= 'strings'
  local fieldsAnEntry = kind.size and 1 or math.max(lane.fields / math.max(lane.count, 1), 1)
  lane.count, lane.fields, lane.isShort = 0, 0, nil
  for index = 0, lane.shards - 1 do
    local count, fields
    if isSmall then
      count, fields = lanes.measure(store, lane, lanes.readShard(store, lane, index))
    else
      count = call(kind.size or 'LLEN', lanes.keyOf(store, lane, index)) / (kind.size and 1 or 2)
      fields = math.ceil(count * fieldsAnEntry)
    end
    lane.count, lane.fields = lane.count + count, lane.fields + fields
  end
  lane.due = lanes.EXPIRING[lane.id] and store.state.epoch or nil
  lane.audit = not isSmall and { at = 0, count = 0, fields = 0 } or nil
end

local function recountSheet(store, sheet)
  local layout = pages.layoutOf(store, sheet)
  local listed = call('ZCARD', layout.directory)
  local isLarge = listed > MAX_PAGES_READ and store.state.kind == 'strings'
  sheet.count, sheet.filled, sheet.isEstimate = listed * layout.cells, nil, isLarge or nil
  if sheet.isEstimate then return end
  sheet.count = 0
  for _, number in ipairs(call('ZRANGE', layout.directory, 0, -1)) do
    sheet.count = sheet.count + pages.countIn(layout, call('GET', layout.stem .. number) or '')
  end
end

return function(store)
  local state = store.state
  state.lacksParts = nil
  for _, lane in pairs(state.lanes) do recountLane(store, lane) end
  for _, sheet in ipairs(state.sheets) do recountSheet(store, sheet) end
  -- The copy does not know how far these had come, so scans and walks start again.
  state.draining, state.recoding, state.recodeAt, state.moves = nil, nil, state.recodeAt and 0, state.moves + 1
end
