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
  return known[index] or stores.rememberName(known, index, store.base .. lane.id .. index)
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
  return context.settings.entries, math.min(96, context.settings.entries * 0.36)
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
function lanes.rebuild(store, lane, index, items)
  local shard = lanes.nameOf(store, lane, index)
  local deadline = deadlineOf(lane, shard)
  items = items or lanes.readShard(store, lane, index)
  call('DEL', shard)
  fill(lane, shard, items, deadline)
end

local function transfer(store, lane, from, to, items, step, deadline)
  local entries = 0
  for at = 1, #items, step do
    if step == 1 or not coding.chunkOwner(items[at]) then entries = entries + 1 end
  end
  fill(lane, lanes.nameOf(store, lane, to), items, deadline)
  lanes.adjust(store, lane, from, -entries, -#items / step)
  lanes.adjust(store, lane, to, entries, #items / step)
end

local function split(store, lane)
  local from, to = lane.shards - lane.span / 2, lane.shards
  local items, step = lanes.readShard(store, lane, from)
  local staying, leaving, chunked = {}, {}, store.state.chunked and step == 2
  for at = 1, #items, step do
    local field = items[at]
    local side = crc32(chunked and coding.chunkOwner(field) or field) % lane.span == to and leaving or staying
    side[#side + 1] = field
    if step == 2 then side[#side + 1] = items[at + 1] end
  end
  transfer(store, lane, from, to, leaving, step, deadlineOf(lane, lanes.nameOf(store, lane, from)))
  lanes.rebuild(store, lane, from, staying)
  lane.shards = lane.shards + 1
  if lane.shards == lane.span then lane.span = lane.span * 2 end
end

local function merge(store, lane)
  local from = lane.shards - 1
  local span = from < lane.span / 2 and lane.span / 2 or lane.span
  local to, source = from - span / 2, lanes.nameOf(store, lane, from)
  local items, step = lanes.readShard(store, lane, from)
  local present = call(step == 1 and 'SCARD' or 'HLEN', lanes.nameOf(store, lane, to))
  if present + #items / step > lanes.capacity(lane) then return false end
  transfer(store, lane, from, to, items, step, deadlineOf(lane, source))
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
  mean = math.max(mean, 1)
  if store.state.draining then return false end
  if lane.fields > lane.shards * mean then
    split(store, lane)
    return true
  end
  return lane.shards > 1 and lane.fields <= (lane.shards - 1) * mean * leastFill and merge(store, lane)
end

return lanes
