-- The key of a big hash, set or bitmap is a head: an empty stream whose one consumer group names its store.
-- No blocked command takes anything from a stream, and a hash, set or string command on one gets an error.
-- In format 1 a head was a list with that name as its one element. Such a head is replaced when it is found.
local clock = require('common.clock')
local context = require('context')
local events = require('storage.events')
local lists = require('common.lists')
local names = require('storage.names')
local numbers = require('common.numbers')
local stores = require('storage.stores')

local call = redis.call
local heads = {}

local POINTER = '^' .. names.PREFIX .. '(' .. string.rep('%x', 10) .. ')$'

-- The generation that a key of this physical type names, if it looks like a head.
function heads.generationOf(key, kind)
  local pointer = kind == 'list' and call('LINDEX', key, 0)
  for _, group in ipairs(kind == 'stream' and call('XINFO', 'GROUPS', key) or lists.NONE) do
    if names.isPhysical(group[2]) then pointer = group[2] end
  end
  return pointer and #pointer == 14 and string.match(pointer, POINTER) or nil
end

-- Whether a key that names a store holds nothing else.
function heads.isBare(key)
  if call('TYPE', key).ok == 'list' then return call('LLEN', key) == 1 end
  return call('XLEN', key) == 0
end

-- The store whose head is this key, or nil for a client's own key. If the key names a store that has no manifest, the
-- second result is its generation. A client's command asks storage.wholeness instead.
function heads.storeOf(key, kind)
  local generation = heads.generationOf(key, kind)
  local store = generation and stores.ofGeneration(generation, names.placeOf(key))
  if not store then return nil, generation end
  if store.state.owner ~= key or store.state.discarded then return nil end
  context.heads[key], store.hasListHead = store, kind == 'list'
  return store
end

-- The head's expiry, as the state notes it in `expiresAt`. By that note storage.garbage knows that an absent head has expired.
function heads.expiryOf(store)
  local expiresAt = call('PEXPIRETIME', store.state.owner)
  return expiresAt > 0 and math.min(expiresAt, 2 ^ 53) or nil
end

function heads.setExpiry(key, expiresAt)
  if expiresAt > 0 then call('PEXPIREAT', key, numbers.decimal(math.min(clock.stillToCome(expiresAt), numbers.LARGEST))) end
end

-- The store's key must not exist.
function heads.create(store, expiresAt)
  local key = store.state.owner
  call('XGROUP', 'CREATE', key, names.PREFIX .. store.state.generation, '$', 'MKSTREAM')
  heads.setExpiry(key, expiresAt)
  context.heads[key], store.hasListHead, store.state.expiresAt = store, false, heads.expiryOf(store)
end

-- Turns a head of format 1 into a stream.
function heads.upgrade(store)
  local key = store.state.owner
  local expiresAt = call('PEXPIRETIME', key)
  events.muted(key, function()
    call('DEL', key)
    heads.create(store, expiresAt)
  end)
end

-- Makes Redis see the key as changed, for WATCH and for client tracking.
function heads.touch(store)
  local key = store.state.owner
  if store.hasListHead then return heads.upgrade(store) end
  events.muted(key, function() call('XADD', key, 'MAXLEN', 0, '*', '', '') end, 'w')
end

return heads
