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

-- The first and the last of `count` parts that are due in this round. Successive rounds take all parts in turn, and
-- `look.rounds` is raised to the number of rounds that this needs.
local function dueIn(look, count, most)
  local rounds = math.max(math.ceil(count / most), 1)
  local first = look.round % rounds * most
  look.rounds = math.max(look.rounds, rounds)
  return first, math.min(first + most, count) - 1
end

local function hasAbsentShard(store, lane, look, most)
  local expectsAll = lane.shards == 1 or lane.count >= LEAST_MEAN * lane.shards
  if not expectsAll or store.state.draining then return false end
  local shards, first, last = {}, dueIn(look, lane.shards, most)
  for index = first, last do shards[#shards + 1] = lanes.keyOf(store, lane, index) end
  return isAnyAbsent(shards)
end

-- `least` is the number of pages that the directory must list.
local function hasAbsentPage(layout, least, look, most)
  local listed = call('ZCARD', layout.directory)
  if listed < least then return true end
  local sampled = call('ZRANGE', layout.directory, dueIn(look, listed, most))
  for at, number in ipairs(sampled) do sampled[at] = layout.stem .. number end
  return isAnyAbsent(sampled)
end

local function hasAbsentPart(store, look)
  local state = store.state
  local most = state.kind == 'strings' and SAMPLES_OF_SMALL_KEYS or SAMPLES_OF_BIG_KEY
  for _, id in ipairs(LASTING_LANES) do
    local lane = lanes.occupied(store, id)
    if lane and hasAbsentShard(store, lane, look, most) then return true end
  end
  for _, sheet in ipairs(state.sheets) do
    local least = sheet.count > 0 and not sheet.isEstimate and 1 or 0
    if hasAbsentPage(pages.namesOf(store, sheet), least, look, most) then return true end
  end
  if state.kind == 'bitmap' and hasAbsentPage(bitmaps.layoutOf(store), state.pages or 0, look, most) then return true end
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
-- `look` is { round, rounds }, as for dueIn(). Without it, any round's parts are looked at.
function gaps.needsReview(store, look)
  local state = store.state
  if upstream.settings.eviction == 'all' and not state.lacksParts then return false end
  if due[state.generation] then return true end
  local isResting = (restingUntil[state.generation] or 0) > clock.now()
  look = look or { round = math.random(2 ^ 30), rounds = 1 }
  if isResting or not (state.lacksParts or hasAbsentPart(store, look)) then return false end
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
