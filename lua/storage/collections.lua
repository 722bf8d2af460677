-- Big hashes, sets and bitmaps. The key is a head: a list whose one element names the generation of
-- its store. The head carries the expiry; entries that fit no shard are in the store's remainder.
-- A hash or set always has a packed entry, so Redis cannot empty it by expiring fields.
local bitmaps = require('storage.bitmaps')
local context = require('context')
local drain = require('storage.drain')
local entries = require('storage.entries')
local events = require('storage.events')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local stores = require('storage.stores')

local call = redis.call
local collections = {}

-- Deleting takes this much work at once, and leaves the rest to the sweeper.
local INLINE_BUDGET = 256

-- The store whose head is this list, or nil for a client's own list.
function collections.ofList(key)
  local pointer = call('LINDEX', key, 0)
  if not pointer or #pointer ~= 14 or not names.isPhysical(pointer) or not string.find(pointer, '^%x+$', 5) then return nil end
  local store = stores.ofGeneration(string.sub(pointer, 5), names.placeOf(key))
  if store and store.state.owner == key and not store.state.discarded then
    context.heads[key] = store
    return store
  end
end

-- Whether the store's key still leads to it.
function collections.isOwned(store)
  local key = store.state.owner
  return call('TYPE', key).ok == 'list' and collections.ofList(key) == store
end

function collections.hasRemainder(store)
  if store.hasRemainder == nil then store.hasRemainder = call('EXISTS', store.remainder) == 1 end
  return store.hasRemainder
end

function collections.size(store)
  return stores.count(store) + call(store.state.kind == 'set' and 'SCARD' or 'HLEN', store.remainder)
end

-- The size above which a collection that has lost its compact encoding is worth packing.
function collections.leastSize()
  return math.min(128, context.settings.entries)
end

-- Eviction takes single keys, and a collection must be whole or gone.
function collections.isEvictable(key)
  local eviction = context.settings.eviction
  return eviction == 'all' or eviction == 'volatile' and call('PTTL', key) >= 0
end

function collections.mayPack(namespace, key)
  return namespaces.mayPack(namespace, key) and not collections.isEvictable(key)
end

-- Throws away some of a store that has no head. Returns whether all of it is gone.
function collections.reclaim(store, budget)
  local state = store.state
  if context.heads[state.owner] == store then context.heads[state.owner] = nil end
  stores.change(store)
  state.discarded = true
  call('UNLINK', store.remainder)
  budget = budget or INLINE_BUDGET
  local done = (state.kind == 'bitmap' and bitmaps.drain or drain.step)(store, budget)
  if done then stores.delete(store) end
  return done
end

-- Call after Redis has run a command that may have deleted or replaced the head.
function collections.reclaimIfLost(store)
  context.heads[store.state.owner] = nil
  if not collections.isOwned(store) then collections.reclaim(store) end
end

local function setExpiry(key, expiresAt)
  if expiresAt > 0 then call('PEXPIREAT', key, context.decimal(math.min(expiresAt, context.LARGEST))) end
end

-- Puts a head in place of a plain key, which becomes the remainder. A bitmap's key may be absent.
function collections.behead(key, kind, namespace)
  local store = stores.create(kind, key, namespace, names.placeOf(key))
  local expiresAt = call('PEXPIRETIME', key)
  if kind == 'bitmap' then
    store.state.length = call('STRLEN', key)
    store.state.unpaged = math.ceil(store.state.length / pages.SIZE)
  end
  if expiresAt ~= -2 then
    call('RENAME', key, store.remainder)
    call('PERSIST', store.remainder)
  end
  call('RPUSH', key, names.PREFIX .. store.state.generation)
  setExpiry(key, expiresAt)
  context.heads[key] = store
  return store
end

-- Packs what fits of `items`: members of the remainder, or its fields and values in turn.
-- Returns how many moved.
function collections.absorb(store, items)
  local isSet = store.state.kind == 'set'
  local moved = {}
  for at = 1, #items, isSet and 1 or 2 do
    local field = items[at]
    local expires = not isSet and context.settings.fieldExpiry and call('HTTL', store.remainder, 'FIELDS', 1, field)[1] ~= -1
    if not expires and entries.put(store, field, nil, isSet and '' or items[at + 1]) then moved[#moved + 1] = field end
  end
  if #moved > 0 then
    context.callWith(isSet and 'SREM' or 'HDEL', store.remainder, moved)
    store.state.moves, store.hasRemainder = store.state.moves + 1, nil
  end
  return #moved
end

-- Refuses to unpack a collection whose plain form would pass maxmemory.
function collections.checkRoom(store)
  local state = store.state
  local needed = state.kind == 'bitmap' and state.length - call('STRLEN', store.remainder) or stores.count(store) * 80
  if needed < 65536 or collections.isEvictable(state.owner) then return end
  local used, most = context.memory()
  if most > 0 and used + needed > most then
    error({ err = "OOM Shardlet: this command needs the key unpacked, which would pass 'maxmemory'" })
  end
end

-- Moves about `budget` entries to the remainder. After the last, the remainder becomes the key
-- again and true is returned.
function collections.unpack(store, budget)
  local state, key = store.state, store.state.owner
  if state.kind == 'bitmap' then
    if not bitmaps.drain(store, budget / 8, true) then return false end
  else
    local items, isSet = {}, state.kind == 'set'
    local function flush()
      if #items > 0 then context.callWith(isSet and 'SADD' or 'HSET', store.remainder, items) end
      items, store.hasRemainder = {}, nil
    end
    -- What has left the shards must reach the remainder, even if a later shard cannot be read.
    local done = context.attempt(drain.step, store, budget, function(field, value)
      items[#items + 1] = field
      if not isSet then items[#items + 1] = value end
      if #items >= 2000 then flush() end
    end)
    flush()
    if context.isError(done) then error(done) end
    if not done then return false end
  end
  events.muted(key, function()
    local expiresAt = call('PEXPIRETIME', key)
    -- Entries that were counted and not found were evicted: the rest must go with them.
    if context.settings.eviction == 'all' and stores.count(store) > 0 or call('EXISTS', store.remainder) == 0 then
      call('DEL', key)
    else
      call('RENAME', store.remainder, key)
      setExpiry(key, expiresAt)
    end
  end)
  collections.reclaim(store)
  return true
end

-- Call after each logical write. It lets WATCH fire, and turns a small collection plain again.
function collections.written(store)
  local key = store.state.owner
  if store.state.kind ~= 'bitmap' and stores.count(store) <= collections.leastSize() / 8 then
    collections.unpack(store, math.huge)
  elseif context.inScript or context.watches[key] then
    call('LSET', key, 0, names.PREFIX .. store.state.generation)
  end
end

-- Packs a plain hash or set that has just grown from `before` entries out of its compact encoding.
function collections.grown(key, kind, namespace, before, size)
  local settings = context.settings
  local function passed(limit) return before <= limit and size > limit end
  -- Since Redis 7.2 a set of texts has a compact encoding too, up to 128 members unless configured.
  if not (passed(collections.leastSize()) or passed(settings.entries)
    or kind == 'set' and (passed(settings.integers) or passed(128)))
    or call('OBJECT', 'ENCODING', key) ~= 'hashtable' or not collections.mayPack(namespace, key) then return end
  -- Large values would be read whole only to stay plain. Compaction reads them in slices.
  if call('MEMORY', 'USAGE', key, 'SAMPLES', 0) > 2 ^ 20 + size * entries.LONGEST_VALUE then return end
  local store = collections.behead(key, kind, namespace)
  collections.absorb(store, call(kind == 'set' and 'SMEMBERS' or 'HGETALL', store.remainder))
  collections.written(store)
end

return collections
