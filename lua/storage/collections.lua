-- Big keys of every type. The key is a head, which carries the expiry. Entries that are in no shard or segment are in
-- the store's remainder. A hash or set always has a packed entry, so Redis cannot empty it by expiring fields.
local bitmaps = require('storage.bitmaps')
local clock = require('common.clock')
local context = require('context')
local cutting = require('storage.cutting')
local drain = require('storage.drain')
local entries = require('storage.entries')
local errors = require('common.errors')
local events = require('storage.events')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local indexes = require('storage.indexes')
local introspection = require('common.introspection')
local kinds = require('storage.segment_kinds')
local listeners = require('listeners')
local moves = require('storage.moves')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local pinned = require('storage.pinned')
local remainders = require('storage.remainders')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local upstream = require('upstream')
local wholeness = require('storage.wholeness')
local workload = require('storage.workload')

local call = redis.call
local collections = {}

-- A collection that was unpacked, or that did not pay, is left plain for this long.
local KEEP_PLAIN_MS, MAX_KEPT_PLAIN = 600000, 4096
local keptPlain, keptPlainCount = {}, 0

function collections.keepPlain(key)
  if keptPlainCount == MAX_KEPT_PLAIN then keptPlain, keptPlainCount = {}, 0 end
  keptPlain[key], keptPlainCount = clock.now(), keptPlainCount + (keptPlain[key] and 0 or 1)
end

-- A key that is gone says nothing of the next one of its name.
function collections.forget(key)
  keptPlain[key] = nil
end

function collections.isKeptPlain(key)
  return keptPlain[key] ~= nil and clock.now() - keptPlain[key] < KEEP_PLAIN_MS
end

-- Whether a list or sorted set is left plain for now, for what clients have done with it.
function collections.staysPlain(key, kind)
  return collections.isKeptPlain(key) or workload.isResting(key, call(kinds[kind].size, key))
end

-- Whether the store's key still leads to it.
function collections.isOwned(store)
  local key = store.state.owner
  return heads.storeOf(key, call('TYPE', key).ok) == store
end

function collections.size(store)
  if segmentKeys.isSegmented(store) then return store.state.count end
  local plain = call(store.state.kind == 'set' and 'SCARD' or 'HLEN', store.remainder)
  if plain == 0 then remainders.checkEmpty(store) end
  return stores.count(store) + plain
end

-- The size above which a collection that has lost its compact encoding is worth packing.
function collections.leastSize()
  return upstream.settings.maxSmallEntries
end

-- Eviction takes single keys, and a collection must be whole or gone.
function collections.isEvictable(key)
  local eviction = upstream.settings.eviction
  return eviction == 'all' or eviction == 'volatile' and call('PTTL', key) >= 0
end

function collections.mayPack(namespace, key)
  return namespaces.mayPack(namespace, key) and not collections.isEvictable(key)
    and not (indexes.cover(key) and call('TYPE', key).ok == 'hash')
end

-- Call after Redis has run a client's command that may have deleted or replaced the head, or changed its expiry.
function collections.reviewHead(store)
  context.heads[store.state.owner] = nil
  if not collections.isOwned(store) then return garbage.discard(store) end
  store.state.expiresAt = heads.expiryOf(store)
end

-- Deletes a big key that has nothing in it.
local function deleteEmpty(store)
  events.muted(store.state.owner, function() errors.twice(call, 'DEL', store.state.owner) end)
  garbage.discard(store)
end

-- Takes back a new head under which nothing could be packed or written.
local function dropUnusedHead(store)
  local state = store.state
  if state.kind ~= 'bitmap' then return stores.count(store) == 0 and collections.unpack(store, math.huge) end
  if state.length == 0 then deleteEmpty(store) end
end

-- Puts a head in place of a plain key, which becomes the remainder, and packs some of that with fill(store).
-- A bitmap's key may be absent. prepare(store) sets up the state before there is a head. Returns the store.
function collections.create(key, kind, namespace, fill, prepare)
  moves.checkRights()
  local length = kind == 'bitmap' and call('STRLEN', key)
  local store = stores.create(kind, key, namespace, names.placeOf(key))
  if length then store.state.length, store.state.unpaged, store.state.pages = length, math.ceil(length / pages.SIZE), 0 end
  local failure = prepare and errors.attempt(prepare, store)
    or errors.attempt(events.muted, key, function() heads.create(store) end)
  if failure then
    -- The store has no head, and goes if it is as empty as it should be.
    if not context.heads[key] then errors.attempt(garbage.collect, store, 1) end
    error(failure)
  end
  failure = fill and errors.attempt(fill, store)
  if not errors.isError(failure) then return store end
  errors.attempt(dropUnusedHead, store)
  error(failure)
end

-- Redis is not asked whether it has room for so little.
local NEGLIGIBLE_BYTES = 65536

-- About how many more bytes the collection would take if it were plain.
function collections.bytesToUnpack(store)
  local state = store.state
  if state.kind == 'bitmap' then return state.length - call('STRLEN', store.remainder) end
  if not segmentKeys.isSegmented(store) then return stores.count(store) * 80 end
  local cut = state.count - call(kinds[state.kind].size, store.remainder)
  return cut * (state.entryBytes + (state.kind == 'zset' and 100 or 4))
end

-- Whether the collection's plain form would stay within maxmemory, or within that share of it.
function collections.hasRoom(store, share)
  local needed = collections.bytesToUnpack(store)
  if needed < NEGLIGIBLE_BYTES then return true end
  local used, most = introspection.memory()
  return most == 0 or used + needed <= most * (share or 1)
end

-- Refuses to unpack a collection that has no room, unless Redis can make that by evicting.
function collections.checkRoom(store)
  if collections.isEvictable(store.state.owner) or collections.hasRoom(store) then return end
  error({ err = "OOM Shardlet: this command needs the key unpacked, which would pass 'maxmemory'" })
end

local function drainSome(store, budget)
  if store.state.kind == 'bitmap' then return bitmaps.drain(store, budget / 8) end
  return drain.step(store, budget, remainders.asDestination(store))
end

-- Returns whether all has reached the remainder. Raises errors.LOST_PART if what was counted is not there.
local function drainWhole(store, budget)
  local state = store.state
  -- A sorted set could be unpacked without its index, but a client may have been told that it is gone.
  if garbage.isEvicted(state.generation) then error(errors.LOST_PART) end
  wholeness.checkKnownLosses(store)
  if segmentKeys.isSegmented(store) then return cutting.drain(store, budget) end
  if not drainSome(store, budget) then return false end
  if (state.pages or stores.count(store)) <= 0 then return true end
  -- The part may come back, as from a migration, and then the next attempt must look at every shard again.
  state.draining = nil
  error(errors.LOST_PART)
end

-- Moves about `budget` entries to the remainder. After the last, the remainder becomes the key
-- again and true is returned. A key that is not whole never becomes plain: it is evicted, or gives an error.
function collections.unpack(store, budget)
  local key, done = store.state.owner, errors.attempt(drainWhole, store, budget)
  if errors.is(done, errors.LOST_PART) and (wholeness.mayEvictParts() or garbage.isEvicted(store.state.generation)) then
    garbage.evict(key, store)
    return true
  end
  if errors.isError(done) then error(done) end
  if not done then return false end
  events.muted(key, function() heads.replaceWithRemainder(store) end)
  garbage.discard(store)
  return true
end

-- Call after each logical write. It lets WATCH fire, and turns a small collection plain again.
function collections.written(store)
  local state = store.state
  local key, count = state.owner, state.kind ~= 'bitmap' and stores.count(store)
  if count and count <= (state.capacity or collections.leastSize() / 8) then
    local shrink = count == 0 and segmentKeys.isSegmented(store) and deleteEmpty or collections.unpack
    local outcome = errors.attempt(shrink, store, math.huge)
    -- The write has been made, and the client needs its reply: that of a pop is the only copy of what it took. A key that
    -- cannot be unpacked, as when it has lost a part, keeps its head.
    if context.heads[key] ~= store then return end
    if errors.isError(outcome) and count == 0 then error(outcome) end
  end
  if context.inScript or pinned.plain[key] or listeners.plainWrites then heads.touch(store) end
end

-- Whether a plain hash or set is past the size of a record: it is large, and Redis keeps it as a hash table.
function collections.isBig(key, kind)
  if kind ~= 'hash' and kind ~= 'set' then return false end
  local size = call(kind == 'set' and 'SCARD' or 'HLEN', key)
  return size > collections.leastSize() and introspection.encodingOf(key) == 'hashtable', size
end

-- Whether a plain list or sorted set is about to get segments, so that the engine should run its commands.
function collections.awaitsCutting(key, kind, namespace)
  return cutting.suits(key, kind) and namespaces.packs(namespace, key) and not collections.staysPlain(key, kind)
    and not collections.isEvictable(key) and not events.needPlainKeys()
end

-- Packs a plain hash or set that has just been written, if it is big. Only so many entries move at once.
local MAX_MOVED_AT_ONCE = 768

function collections.grown(key, kind, namespace, written)
  if not collections.mayPack(namespace, key) or collections.isKeptPlain(key) then return end
  local isBig, size = collections.isBig(key, kind)
  -- Compaction takes in the others in slices, and judges whether it pays.
  if not isBig or size > written + 16 * MAX_MOVED_AT_ONCE then return end
  if introspection.bytesOf(key) > 2 ^ 20 + size * entries.MAX_VALUE_BYTES then return collections.keepPlain(key) end
  local store = collections.create(key, kind, namespace, function(created)
    local page = call(kind == 'set' and 'SSCAN' or 'HSCAN', created.remainder, 0, 'COUNT', written + MAX_MOVED_AT_ONCE)
    remainders.absorb(created, page[2])
  end)
  collections.written(store)
  if store.state.discarded then collections.keepPlain(key) end
end

return collections
