-- What the sweeper and the tools ask of a big list or sorted set: whether it is whole and sound, and what it takes.
local directory = require('storage.directory')
local errors = require('common.errors')
local garbage = require('storage.garbage')
local introspection = require('common.introspection')
local kinds = require('storage.segment_kinds')
local memberIndex = require('storage.member_index')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')

local call, REMAINDER = redis.call, segmentKeys.REMAINDER
local checks = {}

local SAMPLES = 16
-- Lua decodes each segment that it checks, so a step takes only about this many bytes of entries.
local CHECKED_BYTES, BYTES_AN_ENTRY = 16384, 64

-- A few segments from all over the key.
local function sample(store, offset)
  local found, state = {}, store.state
  for draw = 0, SAMPLES - 1 do
    local segment = directory.at(store, math.floor((draw + offset) * state.count / SAMPLES))
    if segment and segment.id ~= REMAINDER and segment.id ~= (found[#found] or {}).id then found[#found + 1] = segment end
  end
  return found
end

local function sampleBuckets(store, offset)
  local found, buckets = {}, store.state.buckets or 0
  local draws = math.min(buckets, SAMPLES)
  for draw = 0, draws - 1 do
    found[draw + 1] = segmentKeys.bucketOf(store, math.floor((draw + offset) * buckets / draws) % buckets)
  end
  return found
end

-- Whether a look at a few of its keys finds one missing.
function checks.hasAbsentPart(store)
  if segmentKeys.seenLacking[store.state.generation] then return true end
  for _, bucket in ipairs(sampleBuckets(store, math.random())) do
    if call('EXISTS', bucket) == 0 then return true end
  end
  for _, segment in ipairs(sample(store, math.random())) do
    if call('EXISTS', segment.key) == 0 then return true end
  end
  return false
end

-- The entries in segments, which are all but the remainder's.
function checks.countCut(store)
  return store.state.count - call(kinds[store.state.kind].size, store.remainder)
end

-- The bytes of its segments and its index, from a sample.
function checks.weigh(store)
  local bytes, entries, indexBytes, buckets = 0, 0, 0, sampleBuckets(store, 0.5)
  for _, segment in ipairs(sample(store, 0.5)) do
    bytes, entries = bytes + introspection.bytesOf(segment.key), entries + segment.count
  end
  for _, bucket in ipairs(buckets) do indexBytes = indexBytes + introspection.bytesOf(bucket) * store.state.buckets / #buckets end
  return bytes * checks.countCut(store) / math.max(entries, 1) + indexBytes
end

local function checkOrder(store, segment, items, check)
  for at = 1, #items, 2 do
    local member, score = items[at], tonumber(items[at + 1])
    check(directory.find(store, score, member).id == segment.id, 'order')
    check(segment.id == REMAINDER or memberIndex.has(store, segment.id, member), 'index')
  end
end

local function checkOne(store, segment, check)
  local kind, isPlain = kinds[store.state.kind], segments.isPlain(store, segment.id)
  check(call('PTTL', segment.key) == -1, 'expiry')
  local items = not isPlain and errors.attempt(segments.decoded, store, segment.id)
  if not check(not errors.isError(items), 'record') then return end
  local count = items and #items / kind.width or call(kind.size, segment.key)
  if not check(count == segment.count, 'count') or kind.width == 1 then return end
  if segment.id ~= REMAINDER then return checkOrder(store, segment, items or kind.read(segment.key, 0, -1), check) end
  checkOrder(store, segment, kind.read(segment.key, 0, 0), check)
  checkOrder(store, segment, kind.read(segment.key, -1, -1), check)
end

-- Checks the segments from a rank on, with check(holds, code). Returns the rank at which to go on, if any, and how many
-- entries it has passed.
function checks.verify(store, from, check)
  local rank, budget = from, CHECKED_BYTES
  while budget > 0 and rank < store.state.count do
    local segment, offset = directory.at(store, rank)
    local failure = errors.attempt(checkOne, store, segment, check)
    local isLost = errors.is(failure, errors.LOST_PART)
    if isLost then segmentKeys.seenLacking[store.state.generation] = true end
    check(not failure, isLost and 'partial' or 'unreadable')
    rank, budget = rank + segment.count - offset, budget - segment.count * (store.state.entryBytes + BYTES_AN_ENTRY)
  end
  return rank < store.state.count and rank or nil, rank - from
end

local function eachSegment(store, visit)
  local segment = directory.at(store, 0)
  while segment do
    visit(segment)
    segment = directory.next(store, segment, 1)
  end
end

local function itemsToIndex(store, segment)
  return segment.id == REMAINDER and {} or segments.slice(store, segment, 0, segment.count - 1)
end

-- For the operator: takes the segments that are left for all of the key, and makes the index anew.
function checks.giveUp(store)
  local state, rank = store.state, 0
  local hasIndex = state.kind == 'zset'
  -- A segment that cannot be read would leave the new index half made, and members would then seem not to exist.
  eachSegment(store, function(segment)
    if hasIndex and segments.formOf(store, segment.id) then itemsToIndex(store, segment) end
  end)
  segmentKeys.seenLacking[state.generation] = nil
  while rank < state.count do
    local segment = directory.at(store, rank)
    if segments.formOf(store, segment.id) then rank = rank + segment.count else directory.remove(store, segment) end
  end
  if not hasIndex then return end
  -- What is left of the index would have entries for the lost segments too.
  garbage.deleteIndex(store, math.huge)
  eachSegment(store, function(segment) memberIndex.add(store, segment.id, itemsToIndex(store, segment)) end)
end

return checks
