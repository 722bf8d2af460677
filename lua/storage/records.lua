-- A record is a small key's whole value: the byte 0xFF, the number of its coding, and a coded body.
-- Numbers below 5 are the built-in codings of the five types. The others index `state.codings`, which has the
-- ids of trained ones. 128 is added where a sorted set's scores are as Redis 7.0 prints them.
local calls = require('common.calls')
local clock = require('common.clock')
local codec = require('codings.codec')
local copies = require('storage.copies')
local drafts = require('storage.drafts')
local errors = require('common.errors')
local introspection = require('common.introspection')
local lists = require('common.lists')
local names = require('storage.names')
local numbers = require('common.numbers')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, try, byte = redis.call, redis.pcall, string.byte
local records = {}

-- A coding's id starts with the digit of its type.
local TYPES = { ['0'] = 'string', ['1'] = 'hash', ['2'] = 'set', ['3'] = 'zset', ['4'] = 'list' }
local BUILT_IN = { [0] = '0', '1', '2', '3', '4' }
local FIRST_TRAINED, OLD_SCORES = 5, 128
local MAX_OPEN_CODINGS = 32

-- An id is never given to a second coding, so one that is cached cannot be the wrong one.
local opened, openedCount = {}, 0

function records.forget()
  opened, openedCount = {}, 0
end

-- The index in `state.codings` of the coding that a stored record needs. It is below 1 for a built-in one.
function records.indexOf(stored)
  return (byte(stored, 2) or 0) % OLD_SCORES - FIRST_TRAINED + 1
end

function records.codingOf(record)
  local index = records.indexOf(record.stored)
  return BUILT_IN[index + FIRST_TRAINED - 1] or (record.store.state.codings or lists.NONE)[index]
    or errors.refuse('a packed record is damaged')
end

-- The Redis type of any value that a store gives.
function records.typeOf(value)
  return type(value) == 'table' and TYPES[string.sub(records.codingOf(value), 1, 1)] or 'string'
end

local function open(id)
  if #id == 1 then return codec.untrained(tonumber(id)) end
  local bytes = errors.attempt(copies.get, names.codings(), id)
  local lastSlot = upstream.settings.lastSlot
  if type(bytes) ~= 'string' and lastSlot then bytes = errors.attempt(copies.get, names.codings(lastSlot), id) end
  if type(bytes) == 'string' then return codec.open(bytes) end
  -- On a Cluster, the next heartbeat brings it from another primary.
  local code = upstream.settings.clustered and 'SHARDLET-SYNC' or 'ERR Shardlet:'
  error({ err = code .. ' the coding ' .. id .. ' is missing or damaged' })
end

-- Raises an error if this server cannot decode the record.
function records.decoderOf(record)
  local id = records.codingOf(record)
  if not opened[id] then
    if openedCount == MAX_OPEN_CODINGS then records.forget() end
    opened[id], openedCount = open(id), openedCount + 1
  end
  return opened[id]
end

-- The strings of any value that a store gives, as src/format/items.ts describes them.
function records.itemsOf(value)
  if type(value) == 'string' then return { value } end
  return value.items or codec.decode(records.decoderOf(value), value.stored, 3)
end

-- A coding's index in the store's list, to which it is added if need be. Nil if it cannot be added.
local function indexFor(store, id)
  local state, free = store.state, 1
  local listed = state.codings or lists.NONE
  for index, other in pairs(listed) do
    if other == id then return index end
  end
  while listed[free] do free = free + 1 end
  if free > OLD_SCORES - FIRST_TRAINED then return nil end
  -- A coding must be on this server before any value is, and one that is retired is about to be deleted.
  local key = names.codings()
  if redis.pcall('HEXISTS', key, id) ~= 1 or call('HEXISTS', key, 'retired:' .. id) == 1 then return nil end
  state.codings = state.codings or {}
  state.codings[free] = id
  stores.save(store)
  return free
end

-- Makes a record from a body that the proxy has coded. Returns nil if this store cannot use that coding.
function records.make(store, id, body, hasOldScores)
  store.codingIndexes = store.codingIndexes or {}
  local state, known = store.state, store.codingIndexes
  local index = #id == 1 and id - FIRST_TRAINED + 1 or known[id]
  if #id > 1 and not (index and state.codings and state.codings[index] == id) then index = indexFor(store, id) end
  if not index then return nil end
  known[id] = index
  if not state.hasRecords or state.recoding and not state.recoding.used[id] then
    state.hasRecords = true
    if state.recoding then state.recoding.used[id] = true end
  end
  return { store = store, stored = string.char(255, index + FIRST_TRAINED - 1 + (hasOldScores and OLD_SCORES or 0)) .. body }
end

-- A record is unpacked in one step, so these bound how long that holds Redis.
local MAX_ITEMS, MAX_STRING_BYTES, MAX_COLLECTION_BYTES = 4096, 17 * 2 ^ 16, 2 ^ 19
local SIZES = { hash = { 'HLEN', 2 }, set = { 'SCARD', 1 }, zset = { 'ZCARD', 2 }, list = { 'LLEN', 1 } }

-- Whether a collection of so many items, which takes so many bytes as a plain key, can be a record.
function records.fit(items, bytes)
  return items <= MAX_ITEMS and bytes <= MAX_COLLECTION_BYTES
end

local function isSmall(key, kind)
  local size = SIZES[kind]
  if not size then
    local length = kind == 'string' and try('STRLEN', key)
    return type(length) == 'number' and length <= MAX_STRING_BYTES
  end
  -- An item takes at least a byte, so a key of few bytes has few items. A compressed list is the exception.
  local bytes = introspection.bytesOf(key)
  if bytes <= MAX_ITEMS and kind ~= 'list' then return true end
  local count = bytes <= MAX_COLLECTION_BYTES and try(size[1], key)
  return type(count) == 'number' and count * size[2] <= MAX_ITEMS
end

-- The items of a plain key, or nil if it can be no record or has another type. A string is its own items.
function records.read(key, kind)
  if not isSmall(key, kind) then return nil end
  if kind == 'string' then return call('GET', key) or nil end
  if kind == 'list' then return call('LRANGE', key, '0', '-1') end
  local items = kind == 'zset' and try('ZRANGE', key, '0', '-1', 'WITHSCORES')
    or try(kind == 'hash' and 'HGETALL' or 'SMEMBERS', key)
  if items.err then return nil end
  -- ZADD drops this sign when it makes a listpack, so the set could not be put back.
  for at = 2, kind == 'zset' and #items or 0, 2 do
    if items[at] == '-0' then return nil end
  end
  return items
end

local ADD = { hash = 'HSET', set = 'SADD', zset = 'ZADD', list = 'RPUSH' }

local function deadlineFor(expiresAt)
  return numbers.decimal(expiresAt < clock.now() and expiresAt or clock.stillToCome(expiresAt))
end

local function writeCollection(key, kind, items, expiresAt)
  calls.callWith(ADD[kind], key, items)
  if expiresAt then call('PEXPIREAT', key, deadlineFor(expiresAt)) end
end

-- Writes a value as a plain key, which must not exist. If that fails, there is no part of it.
function records.write(key, kind, items, expiresAt)
  if kind == 'string' and not expiresAt then return call('SET', key, items[1]) end
  if kind == 'string' then return call('SET', key, items[1], 'PXAT', deadlineFor(expiresAt)) end
  for at = 1, kind == 'zset' and #items or 0, 2 do items[at], items[at + 1] = items[at + 1], items[at] end
  if not expiresAt and #items <= calls.PART then return writeCollection(key, kind, items) end
  drafts.replace(key, names.placeOf(key), writeCollection, kind, items, expiresAt)
end

return records
