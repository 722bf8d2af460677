-- A Cluster has a manifest for each namespace in each slot. So the usual state of one is stored as a row without
-- names, which is short enough for a compact hash.
local checksums = require('storage.checksums')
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

-- The tables that are parsed from a row have this metatable until a key is added to them. That spares a look at all of
-- their keys when the row is made again, as it is after each command.
local AS_PARSED = {
  __newindex = function(map, name, value)
    if value ~= nil then setmetatable(map, nil)[name] = value end
  end,
}

local function hasOnly(names, map)
  if getmetatable(map) == AS_PARSED then return true end
  for name in pairs(map) do
    if not names[name] then return false end
  end
  return true
end

-- Nil for a state that has more than a row holds.
local function rowOf(state)
  if state.kind ~= 'strings' or state.sheets[1] or next(state.tables) or not hasOnly(STATE_NAMES, state) then return nil end
  -- The last item makes room for the first lane.
  local row = { state.format, state.generation, state.epoch, state.moves, state.churn,
    state.hasRecords or false, state.codings or false, nil }
  local lanes, size = state.lanes, FIRST_LANE - 1
  for at = 1, #LANE_ORDER do
    local lane = lanes[LANE_ORDER[at]]
    if lane then
      if not hasOnly(LANE_NAMES, lane) then return nil end
      size = size + 1
      row[size] = { lane.id, lane.count, lane.fields, lane.shards, lane.due and lane.due - state.epoch }
    end
  end
  return row
end

-- Returns the bytes to store, and whether they are a row.
function states.encode(state)
  local row = upstream.settings.clustered and rowOf(state)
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
    at, lanes[id] = after, setmetatable({ id = id, count = count, fields = fields, shards = shards,
      span = states.spanOf(shards), due = due and due + epoch }, AS_PARSED)
  end
  return codings ~= nil and setmetatable({ format = format, generation = generation, epoch = epoch, moves = moves,
    churn = churn, hasRecords = hasRecords or nil, codings = codings or nil, kind = 'strings',
    owner = string.sub(key, #place + 3), lanes = lanes, sheets = {}, tables = {} }, AS_PARSED), at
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

local function peek(stored, row)
  local at, due
  at, row.format, row.generation, row.epoch, row.moves, row.churn, row.hasRecords, row.codings =
    unpackSome(stored, FIRST_LANE - 1, 1)
  local size = byte(stored, at + 1) - ARRAY
  at, row.id, row.count, row.fields, row.shards, due = unpackSome(stored, size, at + 1)
  row.span, row.due = states.spanOf(row.shards), due and due + row.epoch
  return size == (due and 5 or 4) and type(row.format) == 'number' and (at == -1 or checksums.unseal(stored) ~= nil)
end

-- Reads a row that has one lane into one table, which gets the fields of both the state and the lane. Returns false for
-- any other state, and for a damaged one.
function states.peek(stored, row)
  if byte(stored) ~= ARRAY + FIRST_LANE then return false end
  local isParsed, isSound = pcall(peek, stored, row)
  return isParsed and isSound
end

-- What to store for a row that states.peek has read.
function states.sealPeeked(row)
  return states.seal(cmsgpack.pack({ row.format, row.generation, row.epoch, row.moves, row.churn, row.hasRecords, row.codings,
    { row.id, row.count, row.fields, row.shards, row.due and row.due - row.epoch } }), true)
end

return states
