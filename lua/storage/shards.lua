-- Reads, writes and erases one entry in a lane's shards, by its stored field. A write or an erasure that fails has
-- changed nothing, so the moves that are made of them can be undone.
-- A value that is longer than a compact hash allows is cut into chunks in the same shard. The first chunk starts with
-- 0xF7 and their number.
local clock = require('common.clock')
local coding = require('storage.coding')
local errors = require('common.errors')
local lanes = require('storage.lanes')
local listeners = require('listeners')
local moves = require('storage.moves')
local numbers = require('common.numbers')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, byte, sub, shardOf, indexes = redis.call, string.byte, string.sub, lanes.shardOf, numbers.indexes
local try, isError = redis.pcall, errors.isError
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

-- Where a field was last found. A write mostly follows a read of the same entry, and it is quicker to confirm that
-- place than to search again.
local lastShard, lastField, lastIndex

-- Returns the value of a field in a list shard and the index of that value, or false.
local function findInList(shard, field)
  if field == lastField and shard == lastShard then
    -- Undoing a move comes here too, and must not fail for want of a right that only this shortcut needs.
    local pair = try('LRANGE', shard, indexes[lastIndex - 1], indexes[lastIndex])
    if pair[1] == field and pair[2] then return pair[2], lastIndex end
    lastField = nil
  end
  local index = valueIndex(shard, field)
  if not index then return false end
  lastShard, lastField, lastIndex = shard, field, index
  return call('LINDEX', shard, indexes[index]), index
end

-- The stored value, or false.
function shards.read(store, lane, field, hash)
  local shard, kind = shardOf(store, lane, hash), SHARDS[lane.id]
  if kind == SET then return call('SISMEMBER', shard, field) == 1 and '' end
  if kind == LIST then return (findInList(shard, field)) end
  local first = call('HGET', shard, field)
  if not first or not store.state.chunked or byte(first) ~= CHUNKED then return first end
  return sub(first, 3) .. table.concat(call('HMGET', shard, unpack(fieldsOf(field, 2, byte(first, 2)))))
end

-- No field or value has these bytes, so LREM can find the two that were replaced by them.
local ERASED = '\252'

-- No one command takes two elements out of the middle of a list. Returns the number of fields that the entry counted as.
local function eraseFromList(shard, field)
  local value, index = findInList(shard, field)
  if not value then return 0 end
  lastField = nil
  call('LSET', shard, indexes[index - 1], ERASED)
  local reply = try('LSET', shard, indexes[index], ERASED)
  if not isError(reply) then reply = try('LREM', shard, '2', ERASED) end
  if not isError(reply) then return lanes.weightOf(value) end
  call('LSET', shard, indexes[index], value)
  call('LSET', shard, indexes[index - 1], field)
  error(reply)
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
  lanes.adjust(lane, index, -1, -removed)
  lanes.resize(store, lane, LEAST_FILL)
  return true
end

-- Takes a new field out again if it has overfilled its shard. Returns whether it stays. The field is not counted yet,
-- so this raises no error: a shard that is too full only takes more memory.
local function keeps(store, lane, shard, index, field)
  local kind, most, mean = SHARDS[lane.id], lanes.capacity(lane)
  -- With this much room, chance alone never fills a shard.
  local size = most <= 5 * mean and lane.fields >= most and try(kind.size, shard)
  if type(size) ~= 'number' or size <= most or isError(try(kind.remove, shard, field)) then return true end
  errors.attempt(lanes.rebuild, store, lane, index)
  return false
end

local function account(store, lane, index, entries, fields)
  lanes.adjust(lane, index, entries, fields)
  if lane.id ~= 's' then store.state.churn = store.state.churn + 1 end
end

-- Call after adding a lasting entry to a shard of a lane that has others. Returns whether it stays.
function shards.admit(store, lane, shard, index, field)
  -- This runs for every insert, so it makes the calls below only when they have something to do.
  local state, most, mean = store.state, lanes.capacity(lane)
  if most <= 5 * mean and not keeps(store, lane, shard, index, field) then return false end
  lanes.adjust(lane, index, 1, 1)
  state.churn = state.churn + 1
  if lane.fields > lane.shards * mean then lanes.resize(store, lane, LEAST_FILL) end
  return true
end

-- Replaces a value with one that has fewer chunks. `spare` are the fields of the chunks that it no longer needs.
local function shorten(shard, items, fields, spare)
  local old = call('HMGET', shard, unpack(fields))
  moves.run({
    write = function() call('HSET', shard, unpack(items)) end,
    remove = function() call('HDEL', shard, unpack(spare)) end,
    undo = function()
      for number, value in ipairs(old) do items[2 * number] = value end
      call('HSET', shard, unpack(items))
    end,
  })
end

-- Returns whether the shard took the entry, and the entries and fields that it added.
local function writeChunks(store, lane, shard, field, value)
  local size = upstream.settings.value
  local count = #value <= size and 1 or math.ceil((#value + 2) / size)
  local old = call('HGET', shard, field)
  local oldCount = old and chunkCount(old) or 0
  if count > oldCount and call('HLEN', shard) + count - oldCount > lanes.capacity(lane) then return false end
  if count > 1 then value = string.char(CHUNKED, count) .. value end
  local fields, items = fieldsOf(field, 1, count), {}
  for number, name in ipairs(fields) do
    items[2 * number - 1], items[2 * number] = name, sub(value, (number - 1) * size + 1, number * size)
  end
  if not store.state.chunked then
    -- Readers look for chunks only if the saved state says that there are any.
    store.state.chunked = true
    stores.save(store)
  end
  if oldCount > count then
    shorten(shard, items, fields, fieldsOf(field, count + 1, oldCount))
  else
    call('HSET', shard, unpack(items))
  end
  return true, old and 0 or 1, count - oldCount
end

local function writeToList(shard, field, value, isNew)
  local old, index
  if not isNew then old, index = findInList(shard, field) end
  if old then call('LSET', shard, indexes[index], value) else call('RPUSH', shard, field, value) end
  return true, old and 0 or 1, lanes.weightOf(value) - (old and lanes.weightOf(old) or 0)
end

-- Notes that the lane has an entry which expires at this time, so that the sweeper comes by then.
local function noteExpiry(lane, expiresAt)
  local audit = lane.audit
  if not lane.due or expiresAt < lane.due then lane.due = expiresAt end
  if audit and (not audit.due or expiresAt < audit.due) then audit.due = expiresAt end
end

-- Until when the shard of an entry with this expiry must live.
function shards.deadlineFor(expiresAt)
  return expiresAt + (listeners.plainWrites and shards.ANNOUNCING_MS or GRACE_MS)
end

-- Gives an entry of an expiring lane another expiry, where it lies. Returns whether it did. It leaves one that has
-- expired or is in chunks.
function shards.renew(store, lane, field, hash, expiresAt)
  local shard = shardOf(store, lane, hash)
  local old, index
  if SHARDS[lane.id] == LIST then old, index = findInList(shard, field) else old = call('HGET', shard, field) end
  local value = old and byte(old) ~= CHUNKED and coding.withExpiry(store, old, expiresAt, clock.now())
  if not value then return false end
  lanes.outlast(shard, shards.deadlineFor(expiresAt))
  if index then call('LSET', shard, indexes[index], value) else call('HSET', shard, field, value) end
  noteExpiry(lane, expiresAt)
  return true
end

-- What a new entry needs beside its shard: a deadline, if the shard may be new too, and a saved state, if it is its
-- lane's first. Readers pass over a lane whose saved count is 0.
local function establish(store, lane, shard, deadline)
  if deadline then call('PEXPIREAT', shard, numbers.decimal(deadline), 'NX') end
  if lane.count == 1 and lane.id ~= 's' then stores.save(store) end
end

-- Returns whether the shard had room and, if so, whether the field was there before. `isNew` is as for entries.put.
function shards.write(store, lane, field, hash, value, expiresAt, isNew)
  local shard, index = shardOf(store, lane, hash)
  local kind, written, entries, fields = SHARDS[lane.id], true, 0, 0
  local deadline = expiresAt and shards.deadlineFor(expiresAt)
  local mayLackDeadline = deadline and not lanes.outlast(shard, deadline)
  if kind == LIST then
    written, entries, fields = writeToList(shard, field, value, isNew)
  elseif kind == HASH and (store.state.chunked or #value > upstream.settings.value) then
    written, entries, fields = writeChunks(store, lane, shard, field, value)
  elseif (kind == SET and call('SADD', shard, field) or call('HSET', shard, field, value)) == 1 then
    written, entries, fields = keeps(store, lane, shard, index, field), 1, 1
  end
  if not written then return false end
  if expiresAt then noteExpiry(lane, expiresAt) end
  if fields == 0 then return true, true end
  account(store, lane, index, entries, fields)
  if entries == 1 and (mayLackDeadline or lane.count == 1) then
    local succeeded, failure = pcall(establish, store, lane, shard, mayLackDeadline and deadline)
    if not succeeded then
      shards.erase(store, lane, field, hash)
      error(failure, 0)
    end
  end
  lanes.resize(store, lane, LEAST_FILL)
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
