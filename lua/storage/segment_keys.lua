-- The keys of a big list or sorted set, by their ids. Ids run from 1 to `state.lastId` and are used again, so all the
-- keys can be counted, visited or deleted with no look at the directory.
local calls = require('common.calls')
local errors = require('common.errors')
local numbers = require('common.numbers')
local stores = require('storage.stores')

local call, decimal = redis.call, numbers.decimal

local segmentKeys = {
  -- The remainder is what is left of the plain key, and counts as a segment of any size.
  REMAINDER = 0,
  -- The generations of the stores in which a key was found to be missing. The sweeper looks at too few to find each.
  seenLacking = {},
}

-- The state lists up to this many free ids. Earlier ones are in fields of the manifest, as many to each.
local FREE_IDS_A_FIELD = 16

function segmentKeys.isSegmented(store)
  return store.state.lastId ~= nil
end

function segmentKeys.keyOf(store, id)
  return id == 0 and store.remainder or store.base .. 'g' .. decimal(id)
end

-- One of the `state.buckets` strings of storage.member_index, from 0.
function segmentKeys.bucketOf(store, number)
  return store.base .. 'm' .. decimal(number)
end

-- A field of the manifest notes each plain segment that is yet to be coded.
function segmentKeys.markPlain(store, id, isPlain)
  stores.setField(store, 'p' .. decimal(id), isPlain and '')
  store.state.churn = store.state.churn + 1
  if isPlain then store.state.hasPlain = true end
end

-- An id that no segment has. Give it back if no segment comes of it.
function segmentKeys.take(store)
  local state = store.state
  if not state.freeIds and state.freeFields then
    local field = 'f' .. decimal(state.freeFields)
    local unsaved = stores.unsavedField(store, field)
    state.freeIds = cmsgpack.unpack(unsaved or call('HGET', store.key, field) or error(errors.LOST_MANIFEST))
    state.freeFields = state.freeFields > 1 and state.freeFields - 1 or nil
    stores.setField(store, field, false)
  end
  local free = state.freeIds
  if not free then
    state.lastId = state.lastId + 1
    return state.lastId
  end
  local id = free[#free]
  free[#free] = nil
  if not free[1] then state.freeIds = nil end
  return id
end

function segmentKeys.release(store, id)
  local state = store.state
  local free = state.freeIds or {}
  if #free == FREE_IDS_A_FIELD then
    state.freeFields = (state.freeFields or 0) + 1
    stores.setField(store, 'f' .. decimal(state.freeFields), cmsgpack.pack(free))
    free = {}
  end
  free[#free + 1] = id
  state.freeIds = free
  segmentKeys.markPlain(store, id, false)
end

local function countExisting(store, keyOf, from, to)
  local count = 0
  for first = from, to, calls.PART do
    local keys = {}
    for number = first, math.min(first + calls.PART - 1, to) do keys[#keys + 1] = keyOf(store, number) end
    count = count + call('EXISTS', unpack(keys))
  end
  return count
end

function segmentKeys.countBuckets(store)
  return countExisting(store, segmentKeys.bucketOf, 0, (store.state.buckets or 0) - 1)
end

-- How many keys the store should have beside its manifest and its remainder.
function segmentKeys.countExpected(store)
  return store.state.segments + (store.state.buckets or 0)
end

-- How many of them Redis has.
function segmentKeys.countExisting(store)
  return countExisting(store, segmentKeys.keyOf, 1, store.state.lastId) + segmentKeys.countBuckets(store)
end

function segmentKeys.lacksAny(store)
  local lacks = segmentKeys.isSegmented(store) and segmentKeys.countExisting(store) < segmentKeys.countExpected(store)
  segmentKeys.seenLacking[store.state.generation] = lacks or nil
  return lacks
end

-- Whether a physical key whose name ends so, after the generation, can be one of the store's.
function segmentKeys.includes(store, suffix)
  local letter, number = string.match(suffix, '^([gm])(%d+)$')
  if letter == 'g' then return tonumber(number) <= store.state.lastId end
  return letter == 'm' and tonumber(number) < (store.state.buckets or 0)
end

return segmentKeys
