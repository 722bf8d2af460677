-- A big key is many keys in Redis, and an allkeys policy evicts them one at a time. Until the sweeper has made such a
-- key plain, each command first checks that it is whole. If it is not, the rest of it goes too.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local context = require('context')
local errors = require('common.errors')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local lanes = require('storage.lanes')
local names = require('storage.names')
local pages = require('storage.pages')
local remainders = require('storage.remainders')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call

local wholeness = {}

-- By database and name, the partial keys that calls which may not write have met: { db, key, generation }.
local found = {}

-- A larger store is checked again only after Redis has evicted something.
local MAX_ALWAYS_CHECKED = 32

-- It stands for the call in which the policy was last read, since each call has a table of its own.
local askedIn

-- Whether the policy is an allkeys one. A full Redis evicts the moment it is given one, and a heartbeat would tell of
-- that too late.
function wholeness.mayEvictParts()
  local settings = upstream.settings
  if settings.isNearlyFull and settings.eviction ~= 'all' and askedIn ~= context.heads then
    local info = redis.pcall('INFO', 'memory')
    if type(info) == 'string' and string.find(info, 'maxmemory_policy:allkeys', 1, true) then settings.eviction = 'all' end
    askedIn = context.heads
  end
  return settings.eviction == 'all'
end

function wholeness.lacksRemainder(store)
  local isExpected = remainders.isExpected(store) or (store.state.unpaged or 0) > 0
  return isExpected and call('EXISTS', store.remainder) == 0
end

-- The number of pages that a directory lists, or nil if one of them is missing.
local function pagesOf(layout)
  local listed = call('ZRANGE', layout.directory, 0, -1)
  for _, number in ipairs(listed) do
    if call('EXISTS', layout.stem .. number) == 0 then return nil end
  end
  return #listed
end

function wholeness.lacksPages(store)
  local state = store.state
  if state.kind == 'bitmap' then return (pagesOf(bitmaps.layoutOf(store)) or -1) < (state.pages or 0) end
  for _, sheet in ipairs(state.sheets) do
    if (pagesOf(pages.namesOf(store, sheet)) or -1) < math.min(sheet.count, 1) then return true end
  end
  return false
end

-- A write makes a lost shard anew, and a sound one may be empty. So the sizes of the shards are compared with the count.
function wholeness.isShort(store, lane)
  local command, size = lanes.SHARDS[lane.id].size, 0
  for index = 0, lane.shards - 1 do size = size + call(command or 'LLEN', lanes.keyOf(store, lane, index)) end
  return size < (command and lane.fields or 2 * lane.count)
end

local function hasAllParts(store)
  if wholeness.lacksPages(store) or segmentKeys.lacksAny(store) then return false end
  for _, lane in pairs(store.state.lanes) do
    if wholeness.isShort(store, lane) then return false end
  end
  return true
end

-- Notes what maintenance.gaps has found. `isShort` is a set of the ids of lanes.
function wholeness.noteLosses(store, lacksParts, isShort)
  store.state.lacksParts = lacksParts
  for id, lane in pairs(store.state.lanes) do
    lane.isShort = isShort[id]
    -- A name that is remembered would pass by the check in lanes.nameOf, and a recount would hide the loss.
    if lane.isShort then store.shardNames[id], lane.audit = {}, nil end
  end
end

-- Raises errors.LOST_PART if a big key has lost its remainder, or if a part that was noted as lost has not come back.
function wholeness.checkKnownLosses(store)
  local lacksParts = store.state.lacksParts
  if wholeness.lacksRemainder(store) or lacksParts and not hasAllParts(store) then error(errors.LOST_PART) end
  if lacksParts then wholeness.noteLosses(store, nil, {}) end
end

local function isWhole(store)
  if wholeness.lacksRemainder(store) then return false end
  local parts = store.state.pages or stores.count(store) / 64
  local info = parts > MAX_ALWAYS_CHECKED and redis.pcall('INFO', 'stats', 'replication')
  -- A replica does not count what its primary evicts.
  local isPrimary = type(info) == 'string' and string.find(info, 'role:master', 1, true)
  local evicted = isPrimary and string.match(info, '\nevicted_keys:(%d+)')
  if evicted and evicted == store.wholeAtEvicted then return true end
  if not hasAllParts(store) then return false end
  store.wholeAtEvicted = evicted
  return true
end

-- The key may have been replaced since it was found, and then it is another one.
local function standInFor(key)
  local partial = found[context.db .. ' ' .. key]
  if not partial or heads.generationOf(key, call('TYPE', key).ok) ~= partial.generation then return nil end
  return names.scratch(names.placeOf(key))
end

function wholeness.hasFound()
  return next(found) ~= nil
end

-- Hands those keys over to the repair, which evicts them.
function wholeness.takeFound()
  local taken = found
  found, calls.standInFor = {}, nil
  return taken
end

-- Returns whether the key has gone from Redis. If this call may not write, reads pass over it until the repair comes.
local function evict(key, store, generation)
  garbage.noteEvicted(generation)
  if names.mayWriteIn(names.placeOf(key)) then
    garbage.evict(key, store, generation)
    return true
  end
  -- A script's own commands would find the head.
  if context.inScript then errors.refuse('Redis has just evicted a part of this key; try again') end
  found[context.db .. ' ' .. key] = { db = context.db, key = key, generation = generation }
  context.heads[key], calls.standInFor = nil, standInFor
  return false
end

-- As heads.storeOf, for a client's command. Returns the store and the key's physical type, which is 'none' if the
-- key counts as evicted. The third result is true if its head is still there all the same.
function wholeness.storeOf(key, kind)
  local store, generation = heads.storeOf(key, kind)
  if not store and not (generation and heads.isBare(key)) then return nil, kind end
  generation = generation or store.state.generation
  local isEvicted = garbage.isEvicted(generation)
  local mayBeEvicted = isEvicted or wholeness.mayEvictParts()
  if store and not isEvicted and (not mayBeEvicted or isWhole(store)) then return store, kind end
  if not mayBeEvicted then
    -- A client may have a stream of its own that looks like a head, but that one is not listed.
    if call('SISMEMBER', names.collections(names.placeOf(key)), generation) == 1 then error(errors.LOST_MANIFEST) end
    return nil, kind
  end
  return nil, 'none', not evict(key, store, generation)
end

return wholeness
