-- A lane is a run of shards that grows and shrinks by linear hashing. A store has up to three:
-- `a` (hashes of lasting entries), `x` (hashes of expiring entries) and `i` (sets of integers).
local coding = require('storage.coding')
local context = require('context')
local crc32 = require('storage.crc32')
local stores = require('storage.stores')

local call = redis.call
local lanes = {}

function lanes.open(store, id)
  local lane = store.state.lanes[id]
  if not lane then
    stores.change(store)
    lane = { id = id, count = 0, fields = 0, shards = 1, span = 2 }
    store.state.lanes[id] = lane
  end
  return lane
end

-- The lane, if it has any entry.
function lanes.occupied(store, id)
  local lane = store.state.lanes[id]
  return lane and lane.count > 0 and lane
end

function lanes.nameOf(store, lane, index)
  local known = store.shardNames[lane.id]
  return known[index] or stores.rememberName(known, index, store.base .. lane.id .. context.decimal(index))
end

-- Returns the name and the index of the shard for a hash.
function lanes.shardOf(store, lane, hash)
  local index = hash % lane.span
  if index >= lane.shards then index = index - lane.span / 2 end
  return store.shardNames[lane.id][index] or lanes.nameOf(store, lane, index), index
end

-- The most fields that a shard may have, and the mean to aim for. A shard that is next to split holds twice the mean.
function lanes.capacity(lane)
  if lane.id == 'i' then return context.settings.integers, context.settings.integers * 0.42 end
  local most = context.settings.entries
  -- The lesser of 96 and 36%. Every insert asks, so math.min is spared.
  return most, most > 266 and 96 or most * 0.36
end

-- Keeps the counts. An audit that is recounting the lane takes in changes to the shards behind it.
function lanes.adjust(store, lane, index, entries, fields)
  stores.change(store)
  lane.count, lane.fields = lane.count + entries, lane.fields + fields
  local audit = lane.audit
  if audit and index < audit.at then audit.count, audit.fields = audit.count + entries, audit.fields + fields end
end

-- A shard's members, or its fields and values in turn, with the step between entries.
function lanes.readShard(store, lane, index)
  if lane.id == 'i' then return call('SMEMBERS', lanes.nameOf(store, lane, index)), 1 end
  return call('HGETALL', lanes.nameOf(store, lane, index)), 2
end

local function fill(lane, shard, items, deadline)
  if #items == 0 then return end
  context.callWith(lane.id == 'i' and 'SADD' or 'HSET', shard, items)
  if deadline then lanes.outlast(shard, deadline) end
end

local function deadlineOf(lane, shard)
  return lane.id == 'x' and call('PEXPIRETIME', shard) or nil
end

-- Makes a shard of expiring entries live until the deadline at least.
function lanes.outlast(shard, deadline, hasOne)
  deadline = context.decimal(deadline)
  if call('PEXPIREAT', shard, deadline, 'GT') == 0 and not hasOne then call('PEXPIREAT', shard, deadline, 'NX') end
end

-- Writes a shard anew, which is the only way back to the compact encoding.
function lanes.rebuild(store, lane, index)
  local shard = lanes.nameOf(store, lane, index)
  local deadline, items = deadlineOf(lane, shard), lanes.readShard(store, lane, index)
  call('DEL', shard)
  fill(lane, shard, items, deadline)
end

-- Keeps the counts when every `step`th of these items is a field that changes shards.
local function countMove(store, lane, from, to, items, step)
  local fields, entries = #items / step, #items / step
  for at = 1, store.state.chunked and lane.id ~= 'i' and #items or 0, step do
    if coding.chunkOwner(items[at]) then entries = entries - 1 end
  end
  lanes.adjust(store, lane, from, -entries, -fields)
  lanes.adjust(store, lane, to, entries, fields)
end

-- Each half of a copy loses the other's fields, so that no value passes through Lua.
local function split(store, lane)
  local from, to, span, isSet = lane.shards - lane.span / 2, lane.shards, lane.span, lane.id == 'i'
  local source, target = lanes.nameOf(store, lane, from), lanes.nameOf(store, lane, to)
  local fields, chunked = call(isSet and 'SMEMBERS' or 'HKEYS', source), store.state.chunked and not isSet
  local staying, leaving, stayed, left = {}, {}, 0, 0
  for at = 1, #fields do
    local field = fields[at]
    if crc32(chunked and coding.chunkOwner(field) or field) % span == to then
      left = left + 1
      leaving[left] = field
    else
      stayed = stayed + 1
      staying[stayed] = field
    end
  end
  if left > 0 then
    call('COPY', source, target, 'REPLACE')
    context.callWith(isSet and 'SREM' or 'HDEL', target, staying)
    context.callWith(isSet and 'SREM' or 'HDEL', source, leaving)
  end
  countMove(store, lane, from, to, leaving, 1)
  lane.shards = lane.shards + 1
  if lane.shards == span then lane.span = span * 2 end
end

local function merge(store, lane)
  local from = lane.shards - 1
  local span = from < lane.span / 2 and lane.span / 2 or lane.span
  local to, source = from - span / 2, lanes.nameOf(store, lane, from)
  local items, step = lanes.readShard(store, lane, from)
  local present = call(step == 1 and 'SCARD' or 'HLEN', lanes.nameOf(store, lane, to))
  if present + #items / step > lanes.capacity(lane) then return false end
  fill(lane, lanes.nameOf(store, lane, to), items, deadlineOf(lane, source))
  countMove(store, lane, from, to, items, step)
  call('DEL', source)
  lane.shards, lane.span = from, span
  -- Entries that the audit has not seen may now be behind it.
  local audit = lane.audit
  if audit and lane.due and to < audit.at and from >= audit.at then audit.due = math.min(audit.due or lane.due, lane.due) end
  return true
end

-- Splits or merges one shard if the lane is too full, or emptier than `leastFill`. Returns whether it did.
function lanes.resize(store, lane, leastFill)
  local _, mean = lanes.capacity(lane)
  if mean < 1 then mean = 1 end
  if store.state.draining then return false end
  if lane.fields > lane.shards * mean then
    split(store, lane)
    return true
  end
  return lane.shards > 1 and lane.fields <= (lane.shards - 1) * mean * leastFill and merge(store, lane)
end

return lanes
