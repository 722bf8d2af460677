-- Finds the stores that have lost a shard, a page or a remainder that Redis was not allowed to evict. To a read, a part
-- that is lost looks empty, and to check each miss would slow all reads. So the sweeper looks, and notes what it finds
-- in `state.lacksParts` and `lane.isShort`. Commands that need such a part get an error until it is back or given up.
local bitmaps = require('storage.bitmaps')
local census = require('storage.census')
local clock = require('common.clock')
local introspection = require('common.introspection')
local lanes = require('storage.lanes')
local pages = require('storage.pages')
local recount = require('storage.recount')
local refine = require('maintenance.refine')
local segmentChecks = require('maintenance.segment_checks')
local segmentKeys = require('storage.segment_keys')
local upstream = require('upstream')
local wholeness = require('storage.wholeness')

local call = redis.call
local gaps = {}

-- Shards of the other lanes expire, or hold no data.
local LASTING_LANES = { 'a', 'l', 'i' }
-- One look asks for this many shards of a lane, or pages of a directory. There may be thousands of big keys.
local SAMPLES_OF_SMALL_KEYS, SAMPLES_OF_BIG_KEY = 256, 32
-- With fewer entries to a shard than this, an empty one is no surprise.
local LEAST_MEAN = 8
-- Where a part is absent, the size of every shard is asked for. So a store then rests, for this long for each of its shards.
local REST_A_SHARD_MS, MAX_RESTING = 20, 1024
local restingUntil, restingCount = {}, 0
-- The generations of the stores that need a review.
local due = {}

local function isAnyAbsent(keys)
  return keys[1] ~= nil and call('EXISTS', unpack(keys)) < #keys
end

local function sampleShards(store, lane, most)
  local shards, first = {}, math.random(0, lane.shards - 1)
  for at = 1, math.min(most, lane.shards) do shards[at] = lanes.keyOf(store, lane, (first + at) % lane.shards) end
  return shards
end

local function hasAbsentShard(store, lane, most)
  local expectsAll = lane.shards == 1 or lane.count >= LEAST_MEAN * lane.shards
  return expectsAll and not store.state.draining and isAnyAbsent(sampleShards(store, lane, most))
end

local function hasAbsentPage(layout, most)
  local sampled = call('ZRANDMEMBER', layout.directory, most)
  for at, number in ipairs(sampled) do sampled[at] = layout.stem .. number end
  return isAnyAbsent(sampled)
end

local function hasAbsentPart(store)
  local state = store.state
  local most = state.kind == 'strings' and SAMPLES_OF_SMALL_KEYS or SAMPLES_OF_BIG_KEY
  for _, id in ipairs(LASTING_LANES) do
    local lane = lanes.occupied(store, id)
    if lane and hasAbsentShard(store, lane, most) then return true end
  end
  for _, sheet in ipairs(state.sheets) do
    local layout = pages.namesOf(store, sheet)
    local lacksDirectory = sheet.count > 0 and not sheet.isEstimate and call('EXISTS', layout.directory) == 0
    if lacksDirectory or hasAbsentPage(layout, most) then return true end
  end
  local layout = state.kind == 'bitmap' and bitmaps.layoutOf(store)
  if layout and (call('ZCARD', layout.directory) < (state.pages or 0) or hasAbsentPage(layout, most)) then return true end
  return wholeness.lacksRemainder(store) or segmentKeys.isSegmented(store) and segmentChecks.hasAbsentPart(store)
end

-- Redis may have evicted small keys under an earlier policy, and an audit then corrects the counts. A big key is whole or gone.
local function mayBeEvicted(store)
  if upstream.settings.eviction == 'all' then return true end
  return store.state.kind == 'strings' and not store.state.lacksParts and introspection.evictedKeys() ~= 0
end

local function rest(state)
  local shards = state.segments or 0
  for _, lane in pairs(state.lanes) do shards = shards + lane.shards end
  if restingCount == MAX_RESTING then restingUntil, restingCount = {}, 0 end
  restingUntil[state.generation], restingCount = clock.now() + shards * REST_A_SHARD_MS, restingCount + 1
end

-- Returns whether any part is lost, and the set of the lanes that are short of entries.
local function findLosses(store)
  local isShort = {}
  if mayBeEvicted(store) then return nil, isShort end
  for _, id in ipairs(LASTING_LANES) do
    local lane = store.state.lanes[id]
    isShort[id] = lane and wholeness.isShort(store, lane) or nil
  end
  local lacksOthers = wholeness.lacksRemainder(store) or wholeness.lacksPages(store) or segmentKeys.lacksAny(store)
  return (next(isShort) or lacksOthers) and true or nil, isShort
end

-- Writes nothing. Returns whether gaps.review has a loss to note, or a note to take back.
function gaps.needsReview(store)
  local state = store.state
  if upstream.settings.eviction == 'all' and not state.lacksParts then return false end
  if due[state.generation] then return true end
  local isResting = (restingUntil[state.generation] or 0) > clock.now()
  if isResting or not (state.lacksParts or hasAbsentPart(store)) then return false end
  rest(state)
  local lacksParts, isShort = findLosses(store)
  local hasChanged = lacksParts ~= state.lacksParts
  for id, lane in pairs(state.lanes) do hasChanged = hasChanged or lane.isShort ~= isShort[id] end
  due[state.generation] = hasChanged or nil
  return hasChanged
end

-- Notes which parts are lost, if gaps.needsReview has asked for that.
function gaps.review(store)
  if not due[store.state.generation] then return end
  wholeness.noteLosses(store, findLosses(store))
  due[store.state.generation] = nil
end

-- For the operator: takes what is left of a store for all of it.
function gaps.giveUp(store)
  local state = store.state
  for _, layout in ipairs(census.layoutsOf(store)) do
    for _, number in ipairs(call('ZRANGE', layout.directory, 0, -1)) do
      if call('EXISTS', layout.stem .. number) == 0 then pages.delete(layout, tonumber(number)) end
    end
  end
  if segmentKeys.isSegmented(store) then segmentChecks.giveUp(store) end
  if wholeness.lacksRemainder(store) then state.hasRemainder, state.unpaged = nil, state.unpaged and 0 end
  if state.kind == 'bitmap' then state.pages = call('ZCARD', bitmaps.layoutOf(store).directory) end
  recount(store)
  refine.settle(store)
end

return gaps
