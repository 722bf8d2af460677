-- Stored fields and stored values in a lane's shards. A value that is longer than a compact hash
-- allows is cut into chunks in the same shard; the first starts with 0xF7 and their number.
local coding = require('storage.coding')
local lanes = require('storage.lanes')
local listeners = require('listeners')
local numbers = require('common.numbers')
local upstream = require('upstream')

local call, byte, sub, shardOf, indexes = redis.call, string.byte, string.sub, lanes.shardOf, numbers.indexes
local shards = { MAX_CHUNKS = 8 }

local HASH, SET, LIST, SHARDS = lanes.SHARDS.a, lanes.SHARDS.i, lanes.SHARDS.l, lanes.SHARDS
local CHUNKED = coding.FIRST_TAG
-- Writes merge late, so that a lane at a steady size does not split and merge by turns.
local LEAST_FILL = 0.5
-- A shard outlives its entries, so that Redis never expires it in the middle of a call.
local GRACE_MS = 1000
-- While clients listen for expiries, it waits this long for them all to be announced.
shards.ANNOUNCING_MS = 600000

local function chunkCount(first)
  return byte(first) == CHUNKED and byte(first, 2) or 1
end

local function fieldsOf(field, from, to)
  local fields = {}
  for number = from, to do fields[#fields + 1] = number == 1 and field or coding.chunkField(field, number) end
  return fields
end

-- In a list shard, each field is followed by its value. Returns the index of the value, or nil.
local function valueIndex(shard, field)
  local index = call('LPOS', shard, field)
  if not index or index % 2 == 0 then return index and index + 1 or nil end
  -- A value can have the same bytes as a field.
  for _, later in ipairs(call('LPOS', shard, field, 'COUNT', 0)) do
    if later % 2 == 0 then return later + 1 end
  end
end

-- The stored value, or false.
function shards.read(store, lane, field, hash)
  local shard, kind = shardOf(store, lane, hash), SHARDS[lane.id]
  if kind == SET then return call('SISMEMBER', shard, field) == 1 and '' end
  if kind == LIST then
    local index = valueIndex(shard, field)
    return index and call('LINDEX', shard, indexes[index]) or false
  end
  local first = call('HGET', shard, field)
  if not first or not store.state.chunked or byte(first) ~= CHUNKED then return first end
  return sub(first, 3) .. table.concat(call('HMGET', shard, unpack(fieldsOf(field, 2, byte(first, 2)))))
end

-- No field or value has these bytes, so LREM can find the two that were replaced by them.
local ERASED = '\252'

-- Returns the number of fields that the entry counted as.
local function eraseFromList(shard, field)
  local index = valueIndex(shard, field)
  if not index then return 0 end
  local weight = lanes.weightOf(call('LINDEX', shard, indexes[index]))
  call('LSET', shard, indexes[index], ERASED)
  call('LSET', shard, indexes[index - 1], ERASED)
  call('LREM', shard, '2', ERASED)
  return weight
end

-- Returns whether the field was there.
function shards.erase(store, lane, field, hash)
  local shard, index = shardOf(store, lane, hash)
  local kind = SHARDS[lane.id]
  local removed
  if kind == LIST then
    removed = eraseFromList(shard, field)
  elseif kind == HASH and store.state.chunked then
    local first = call('HGET', shard, field)
    removed = first and call('HDEL', shard, unpack(fieldsOf(field, 1, chunkCount(first)))) or 0
  else
    removed = call(kind.remove, shard, field)
  end
  if removed == 0 then return false end
  lanes.adjust(store, lane, index, -1, -removed)
  lanes.resize(store, lane, LEAST_FILL)
  return true
end

local function account(store, lane, index, entries, fields)
  lanes.adjust(store, lane, index, entries, fields)
  if lane.id ~= 's' then store.state.churn = store.state.churn + 1 end
  lanes.resize(store, lane, LEAST_FILL)
end

-- Takes a new field out again if it has overfilled its shard. Returns whether it may stay.
local function keeps(store, lane, shard, index, field)
  local kind, most, mean = SHARDS[lane.id], lanes.capacity(lane)
  -- With this much room, chance alone never fills a shard.
  if most > 5 * mean or call(kind.size, shard) <= most then return true end
  call(kind.remove, shard, field)
  lanes.rebuild(store, lane, index)
  return false
end

-- Call after adding a lasting entry to a shard. Returns whether it may stay.
function shards.admit(store, lane, shard, index, field)
  if not keeps(store, lane, shard, index, field) then return false end
  account(store, lane, index, 1, 1)
  return true
end

-- Returns whether the shard took the entry, and the entries and fields that it added.
local function writeChunks(store, lane, shard, field, value)
  local size = upstream.settings.value
  local count = #value <= size and 1 or math.ceil((#value + 2) / size)
  local old = call('HGET', shard, field)
  local oldCount = old and chunkCount(old) or 0
  if count > oldCount and call('HLEN', shard) + count - oldCount > lanes.capacity(lane) then return false end
  if count > 1 then value = string.char(CHUNKED, count) .. value end
  local items = {}
  for number, name in ipairs(fieldsOf(field, 1, count)) do
    items[2 * number - 1], items[2 * number] = name, sub(value, (number - 1) * size + 1, number * size)
  end
  call('HSET', shard, unpack(items))
  if oldCount > count then call('HDEL', shard, unpack(fieldsOf(field, count + 1, oldCount))) end
  store.state.chunked = true
  return true, old and 0 or 1, count - oldCount
end

local function writeToList(shard, field, value)
  local index = valueIndex(shard, field)
  local oldWeight = index and lanes.weightOf(call('LINDEX', shard, indexes[index])) or 0
  if index then call('LSET', shard, indexes[index], value) else call('RPUSH', shard, field, value) end
  return true, index and 0 or 1, lanes.weightOf(value) - oldWeight
end

-- Returns whether the shard had room and, if so, whether the field was there before.
function shards.write(store, lane, field, hash, value, expiresAt)
  local shard, index = shardOf(store, lane, hash)
  local kind, written, entries, fields = SHARDS[lane.id], true, 0, 0
  if kind == LIST then
    written, entries, fields = writeToList(shard, field, value)
  elseif kind == HASH and (store.state.chunked or #value > upstream.settings.value) then
    written, entries, fields = writeChunks(store, lane, shard, field, value)
  elseif (kind == SET and call('SADD', shard, field) or call('HSET', shard, field, value)) == 1 then
    written, entries, fields = keeps(store, lane, shard, index, field), 1, 1
  end
  if not written then return false end
  if expiresAt then
    lanes.outlast(shard, expiresAt + (listeners.plainWrites and shards.ANNOUNCING_MS or GRACE_MS), entries == 0)
    local audit = lane.audit
    if not lane.due or expiresAt < lane.due or audit and (not audit.due or expiresAt < audit.due) then
      lane.due = math.min(lane.due or expiresAt, expiresAt)
      if audit then audit.due = math.min(audit.due or expiresAt, expiresAt) end
    end
  end
  if fields ~= 0 then account(store, lane, index, entries, fields) end
  return true, entries == 0
end

-- Calls visit(stored field, stored value, number of chunks or nil) for each entry of a shard.
function shards.each(store, lane, index, visit)
  local items, step = lanes.readShard(store, lane, index)
  if SHARDS[lane.id] ~= HASH or not store.state.chunked then
    for at = 1, #items, step do visit(items[at], step == 1 and '' or items[at + 1]) end
    return
  end
  local values = {}
  for at = 1, #items, 2 do values[items[at]] = items[at + 1] end
  for at = 1, #items, 2 do
    local field, value = items[at], items[at + 1]
    if not coding.chunkOwner(field) then
      local count = chunkCount(value)
      if count > 1 then value = sub(value, 3) end
      for number = 2, count do value = value .. values[coding.chunkField(field, number)] end
      visit(field, value, count)
    end
  end
end

return shards
