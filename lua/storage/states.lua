-- A Cluster has a manifest for each namespace in each slot. So the usual state of one is stored as a row without
-- names, which is short enough for a compact hash.
local checksums = require('storage.checksums')
local upstream = require('upstream')

local states = {}

local STATE_NAMES = { format = true, generation = true, kind = true, owner = true, epoch = true, moves = true, churn = true,
  hasRecords = true, codings = true, lanes = true, sheets = true, tables = true }
local LANE_NAMES = { id = true, count = true, fields = true, shards = true, span = true, due = true }
local FIRST_LANE, LANE_ORDER = 8, { 'a', 'x', 'l', 'e', 'i', 's' }

-- The least power of two above a lane's number of shards.
function states.spanOf(shards)
  return 2 ^ select(2, math.frexp(shards))
end

local function hasOnly(names, map)
  for name in pairs(map) do
    if not names[name] then return false end
  end
  return true
end

-- Nil for a state that has more than a row holds.
local function rowOf(state)
  if state.kind ~= 'strings' or state.sheets[1] or next(state.tables) or not hasOnly(STATE_NAMES, state) then return nil end
  local row = { state.format, state.generation, state.epoch, state.moves, state.churn,
    state.hasRecords or false, state.codings or false }
  for at = 1, #LANE_ORDER do
    local lane = state.lanes[LANE_ORDER[at]]
    if lane then
      if not hasOnly(LANE_NAMES, lane) then return nil end
      row[#row + 1] = { lane.id, lane.count, lane.fields, lane.shards, lane.due and lane.due - state.epoch }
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

local function parse(stored, key, place)
  local row, checksum = cmsgpack.unpack(stored)
  local bytes = checksum == nil and stored or assert(checksums.unseal(stored))
  if row.format then return row, bytes, false end
  local state = { format = row[1], generation = row[2], epoch = row[3], moves = row[4], churn = row[5],
    hasRecords = row[6] or nil, codings = row[7] or nil, kind = 'strings', owner = string.sub(key, #place + 3),
    lanes = {}, sheets = {}, tables = {} }
  for at = FIRST_LANE, #row do
    local id, count, fields, shards, due = unpack(row[at])
    local span = states.spanOf(shards)
    state.lanes[id] = { id = id, count = count, fields = fields, shards = shards, span = span, due = due and due + state.epoch }
  end
  return state, bytes, true
end

-- Takes either form. Returns the state, its bytes less any checksum, and whether it was a row; or nothing if it is
-- damaged. The manifest's key gives a row its owner.
function states.decode(stored, key, place)
  local isParsed, state, bytes, isRow = pcall(parse, stored, key, place)
  if isParsed and type(state.format) == 'number' then return state, bytes, isRow end
end

return states
