-- A lane is a run of shards that grows and shrinks by linear hashing.
local calls = require('common.calls')
local coding = require('storage.coding')
local context = require('context')
local crc32 = require('storage.crc32')
local numbers = require('common.numbers')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call
local lanes = {}

-- The commands for each type of shard, and the items that one entry has in it.
local HASH = { type = 'hash', read = 'HGETALL', fields = 'HKEYS', add = 'HSET', remove = 'HDEL', size = 'HLEN', step = 2 }
local SET = { type = 'set', read = 'SMEMBERS', fields = 'SMEMBERS', add = 'SADD', remove = 'SREM', size = 'SCARD', step = 1 }
local LIST = { type = 'list', add = 'RPUSH', step = 2 }

-- By lane: `a` and `x` have short entries, `l` and `e` long ones, `i` a set's integers, and `s` stubs.
local SHARDS = { a = HASH, x = HASH, l = LIST, e = LIST, i = SET, s = SET }
lanes.SHARDS = SHARDS
lanes.EXPIRING = { x = true, e = true }

-- An entry of a list shard counts as more fields the longer it is, so that no shard grows large.
local LIST_MEAN, BYTES_A_FIELD = 32, 512

function lanes.weightOf(stored)
  return math.min(1 + math.floor(#stored / BYTES_A_FIELD), LIST_MEAN)
end

function lanes.open(store, id)
  local lane = store.state.lanes[id]
  if not lane then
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
  if known[index] then return known[index] end
  local name = store.base .. lane.id .. numbers.decimal(index)
  return store.isKept and stores.rememberName(known, index, name) or name
end

-- Returns the name and the index of the shard for a hash.
function lanes.shardOf(store, lane, hash)
  local index = hash % lane.span
  if index >= lane.shards then index = index - lane.span / 2 end
  return store.shardNames[lane.id][index] or lanes.nameOf(store, lane, index), index
end

-- The most fields that a shard may have, and the mean to aim for. A shard that is next to split holds twice the mean.
function lanes.capacity(lane)
  local id, most = lane.id, upstream.settings.entries
  if id == 'i' then return upstream.settings.integers, upstream.settings.integers * 0.42 end
  -- The lesser of 96 and 36%. Every insert asks, so math.min is spared.
  local mean = most > 266 and 96 or most * 0.36
  if SHARDS[id] == HASH then return most, mean end
  return math.huge, id == 's' and mean or math.min(mean, LIST_MEAN)
end

-- Keeps the counts. An audit that is recounting the lane takes in changes to the shards behind it.
function lanes.adjust(_, lane, index, entries, fields)
  lane.count, lane.fields = lane.count + entries, lane.fields + fields
  local audit = lane.audit
  if audit and index < audit.at then audit.count, audit.fields = audit.count + entries, audit.fields + fields end
end

-- A shard's members, or its fields and values in turn, with the step between entries.
function lanes.readShard(store, lane, index)
  local kind, shard = SHARDS[lane.id], lanes.nameOf(store, lane, index)
  return kind == LIST and call('LRANGE', shard, '0', '-1') or call(kind.read, shard), kind.step
end

-- The entries and the fields that some items of a shard count as.
function lanes.measure(store, lane, items, step)
  local entries, fields, kind = #items / step, #items / step, SHARDS[lane.id]
  for at = 1, kind == HASH and store.state.chunked and #items or 0, step do
    if coding.chunkOwner(items[at]) then entries = entries - 1 end
  end
  for at = 2, kind == LIST and #items or 0, 2 do fields = fields + lanes.weightOf(items[at]) - 1 end
  return entries, fields
end

local function fill(lane, shard, items, deadline)
  if #items == 0 then return end
  calls.callWith(SHARDS[lane.id].add, shard, items)
  if deadline then lanes.outlast(shard, deadline) end
end

local function deadlineOf(lane, shard)
  return lanes.EXPIRING[lane.id] and call('PEXPIRETIME', shard) or nil
end

-- Makes a shard of expiring entries live until the deadline at least.
function lanes.outlast(shard, deadline, hasOne)
  deadline = numbers.decimal(deadline)
  if call('PEXPIREAT', shard, deadline, 'GT') == 0 and not hasOne then call('PEXPIREAT', shard, deadline, 'NX') end
end

-- Writes a shard anew, with these items or its own. That is the only way back to the compact encoding.
function lanes.rebuild(store, lane, index, items)
  local shard = lanes.nameOf(store, lane, index)
  local deadline = deadlineOf(lane, shard)
  items = items or lanes.readShard(store, lane, index)
  call('DEL', shard)
  fill(lane, shard, items, deadline)
end

local function countMove(store, lane, from, to, items, step)
  local entries, fields = lanes.measure(store, lane, items, step)
  lanes.adjust(store, lane, from, -entries, -fields)
  lanes.adjust(store, lane, to, entries, fields)
end

local function split(store, lane)
  local from, to, span, kind = lane.shards - lane.span / 2, lane.shards, lane.span, SHARDS[lane.id]
  local source, target = lanes.nameOf(store, lane, from), lanes.nameOf(store, lane, to)
  local items = kind == LIST and lanes.readShard(store, lane, from) or call(kind.fields, source)
  local chunked, step, staying, leaving = store.state.chunked and kind == HASH, kind == LIST and 2 or 1, {}, {}
  for at = 1, #items, step do
    local field = items[at]
    local side = crc32(chunked and coding.chunkOwner(field) or field) % span == to and leaving or staying
    side[#side + 1] = field
    if step == 2 then side[#side + 1] = items[at + 1] end
  end
  if leaving[1] and kind == LIST then
    call('DEL', target)
    fill(lane, target, leaving, deadlineOf(lane, source))
    lanes.rebuild(store, lane, from, staying)
  elseif leaving[1] then
    -- Each half of a copy loses the other's fields, so that no value passes through Lua.
    call('COPY', source, target, 'REPLACE')
    calls.callWith(kind.remove, target, staying)
    calls.callWith(kind.remove, source, leaving)
  end
  countMove(store, lane, from, to, leaving, step)
  lane.shards = lane.shards + 1
  if lane.shards == span then lane.span = span * 2 end
end

local function merge(store, lane)
  local from, kind = lane.shards - 1, SHARDS[lane.id]
  local span = from < lane.span / 2 and lane.span / 2 or lane.span
  local to, source = from - span / 2, lanes.nameOf(store, lane, from)
  local items, step = lanes.readShard(store, lane, from)
  local target = lanes.nameOf(store, lane, to)
  if kind.size and call(kind.size, target) + #items / step > lanes.capacity(lane) then return false end
  fill(lane, target, items, deadlineOf(lane, source))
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
  -- The library's copy of a manifest would not learn of a script's change.
  if store.state.draining or context.inScript and upstream.settings.bases then return false end
  if lane.fields > lane.shards * mean then
    split(store, lane)
    return true
  end
  return lane.shards > 1 and lane.fields <= (lane.shards - 1) * mean * leastFill and merge(store, lane)
end

return lanes
