-- What Redis cannot count for packed keys: hits and misses, and when a key was last used. Like Redis's own
-- figures, these are in memory only.
local census = require('storage.census')
local clock = require('common.clock')
local coding = require('storage.coding')
local crc32 = require('storage.crc32')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local usage = {}

-- Keys share a time by their hash, so an idle time may be too short. It is too long by a heartbeat at most.
local BUCKETS = 4096
local usedAt, loadedAt, lookedUpAt = {}, clock.now(), 0
local hits, misses = 0, 0

-- The commands that use a small key. The others only look at one, or are for big collections.
local IS_USE = setmetatable({ TYPE = false, TTL = false, PTTL = false, EXPIRETIME = false, PEXPIRETIME = false, EXISTS = false,
  getbit = false, hget = false, hset = false, sadd = false, sismember = false }, { __index = function(known, name)
  known[name] = true
  return true
end })

-- Takes a command's name, and the hash of its key's field or a list of them.
function usage.note(name, hashes)
  if not hashes or not IS_USE[name] then return end
  local now = clock.lately()
  if type(hashes) == 'number' then
    usedAt[hashes % BUCKETS] = now
    return
  end
  for index = 1, #hashes do usedAt[(hashes[index] or 0) % BUCKETS] = now end
end

local function bucketOf(key, namespace)
  return crc32(coding.encodeField(string.sub(key, namespace.fieldAt))) % BUCKETS
end

-- A key may have been used right up to the moment when it is packed.
function keys.onPacked(key, namespace, hash)
  usedAt[hash and hash % BUCKETS or bucketOf(key, namespace)] = clock.lately()
end

-- Lookups pass the engine by, so any key may have been read by the last of them.
function keys.idleSeconds(key, namespace)
  local last = math.max(usedAt[bucketOf(key, namespace)] or loadedAt, lookedUpAt)
  return math.max(math.floor((clock.now() - last) / 1000), 0)
end

-- { hits, misses, hasLookedUp, resets }: takes what a proxy has counted since it last told, and returns the totals.
function usage.add(request)
  if request.resets then hits, misses = 0, 0 else hits, misses = hits + request.hits, misses + request.misses end
  if request.hasLookedUp then lookedUpAt = clock.now() end
  return { hits = hits, misses = misses }
end

local function expiringSurplusIn(place)
  local surplus = 0
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, place)
    for id, lane in pairs(store and store.state.lanes or lists.NONE) do
      for index = 0, lanes.EXPIRING[id] and lane.count > 0 and math.min(lane.shards, 64) - 1 or -1 do
        local share = lane.shards / math.min(lane.shards, 64)
        surplus = surplus - share * redis.call('EXISTS', lanes.nameOf(store, lane, index))
      end
      surplus = surplus + (lanes.EXPIRING[id] and lane.count or 0)
    end
  end
  return surplus
end

-- { slot, last }: what to add to Redis's counts of keys, and of those that expire, in a database or in some slots.
function usage.count(request)
  local reply, slot = { keys = 0, expires = 0 }, request.slot
  repeat
    local place = not slot and names.PREFIX or redis.call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0 and names.placeOfSlot(slot)
    if place and names.isStable(place) then
      reply.keys, reply.expires = reply.keys + census.surplusIn(place), reply.expires + expiringSurplusIn(place)
    end
    slot = slot and slot + 1
  until not slot or slot > request.last
  return reply
end

-- About how many keys a single server's database has, plain and packed. Unlike usage.count, this looks at no shard.
function usage.estimate()
  local count = redis.call('DBSIZE')
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, names.PREFIX)
    count = count + (store and stores.count(store) or 0)
  end
  return { keys = count }
end

return usage
