-- A Cluster has a manifest for each namespace in each slot. So the usual state of one is stored as a row without
-- names, which is short enough for a compact hash.
local checksums = require('storage.checksums')
local snapshots = require('storage.snapshots')
local upstream = require('upstream')

local byte, unpackSome = string.byte, cmsgpack.unpack_limit
local states = {}

local STATE_NAMES = { format = true, generation = true, kind = true, owner = true, epoch = true, moves = true, churn = true,
  hasRecords = true, codings = true, lanes = true, sheets = true, tables = true }
local LANE_NAMES = { id = true, count = true, fields = true, shards = true, span = true, due = true }
local FIRST_LANE, LANE_ORDER = 8, { 'a', 'x', 'l', 'e', 'i', 's' }

-- MessagePack's first byte for an array of up to 15 items is this plus their number.
local ARRAY, LONGEST_ARRAY = 144, 15

-- The least power of two above a lane's number of shards.
function states.spanOf(shards)
  return shards == 1 and 2 or 2 ^ select(2, math.frexp(shards))
end

local function hasOnly(names, map)
  for name in pairs(map) do
    if not names[name] then return false end
  end
  return true
end

-- Nil for a state that has more than a row holds.
local function rowOf(state, hasNoNewKeys)
  if state.kind ~= 'strings' or state.sheets[1] or next(state.tables) then return nil end
  if not hasNoNewKeys and not hasOnly(STATE_NAMES, state) then return nil end
  local row = { state.format, state.generation, state.epoch, state.moves, state.churn,
    state.hasRecords or false, state.codings or false }
  for at = 1, #LANE_ORDER do
    local lane = state.lanes[LANE_ORDER[at]]
    if lane then
      if not hasNoNewKeys and not hasOnly(LANE_NAMES, lane) then return nil end
      row[#row + 1] = { lane.id, lane.count, lane.fields, lane.shards, lane.due and lane.due - state.epoch }
    end
  end
  return row
end

-- Returns the bytes to store, and whether they are a row. `hasNoNewKeys` is from states.compareRow.
function states.encode(state, hasNoNewKeys)
  local row = upstream.settings.clustered and rowOf(state, hasNoNewKeys)
  return cmsgpack.pack(row or state), row and true
end

-- What to store for those bytes. A row goes without a checksum if that would cost its manifest the compact encoding.
function states.seal(bytes, isRow)
  local room = isRow and upstream.settings.value - #bytes or -1
  return room >= 0 and room < checksums.SEAL_BYTES and bytes or checksums.seal(bytes)
end

-- Reads a row value by value, which takes half as long as making tables of it. Returns the state, and where the row ends
-- or -1 if nothing follows it.
local function parseRow(stored, key, place)
  local at, format, generation, epoch, moves, churn, hasRecords, codings = unpackSome(stored, FIRST_LANE - 1, 1)
  local lanes = {}
  for _ = FIRST_LANE, byte(stored) - ARRAY do
    local size = byte(stored, at + 1) - ARRAY
    local after, id, count, fields, shards, due = unpackSome(stored, size, at + 1)
    if size ~= (due and 5 or 4) then return nil end
    at, lanes[id] = after,
      { id = id, count = count, fields = fields, shards = shards, span = states.spanOf(shards), due = due and due + epoch }
  end
  return codings ~= nil and { format = format, generation = generation, epoch = epoch, moves = moves, churn = churn,
    hasRecords = hasRecords or nil, codings = codings or nil, kind = 'strings', owner = string.sub(key, #place + 3),
    lanes = lanes, sheets = {}, tables = {} }, at
end

local function parse(stored, key, place)
  local size = byte(stored) - ARRAY
  local isRow = size >= FIRST_LANE - 1 and size <= LONGEST_ARRAY
  local state, ending
  if isRow then state, ending = parseRow(stored, key, place) else ending, state = unpackSome(stored, 1, 0) end
  assert(type(state.format) == 'number')
  return state, ending == -1 and stored or assert(checksums.unseal(stored)), isRow
end

-- Takes either form. Returns the state, its bytes less any checksum, and whether it was a row; or nothing if it is
-- damaged. The manifest's key gives a row its owner.
function states.decode(stored, key, place)
  local isParsed, state, bytes, isRow = pcall(parse, stored, key, place)
  if isParsed then return state, bytes, isRow end
end

-- A row is parsed for each command, so storage.snapshots would cost more than it saves. The usual row, with one lane
-- of short strings, gets this lighter kind of snapshot. Any other gets nil.
function states.snapshotOfRow(state)
  local lanes = state.lanes
  local lane = lanes.a or lanes.x
  if not lane or state.codings or lanes.a and lanes.x or lanes.l or lanes.e or lanes.i or lanes.s then return nil end
  local watch = snapshots.watch
  watch(state)
  return { snapshots.countAdditions(), watch(lanes), watch(lane), state.format, state.generation, state.epoch, state.moves,
    state.churn, state.hasRecords, lane.id, lane.count, lane.fields, lane.shards, lane.due }
end

-- Returns whether a row's state is as it was, and whether at least it has no new keys. This must look at all that rowOf does.
function states.compareRow(state, snapshot)
  local additions, lanes, lane, format, generation, epoch, moves, churn, hasRecords, id, count, fields, shards, due =
    unpack(snapshot, 1, 14)
  local hasNoNewKeys = snapshots.countAdditions() == additions and state.lanes == lanes and lanes[id] == lane
  return hasNoNewKeys and state.churn == churn and state.moves == moves and state.hasRecords == hasRecords
    and state.epoch == epoch and state.format == format and state.generation == generation and state.kind == 'strings'
    and lane.id == id and lane.count == count and lane.fields == fields and lane.shards == shards and lane.due == due
    and not state.sheets[1] and not next(state.tables), hasNoNewKeys
end

return states
