-- A lane is a numbered run of shards that hold one kind of entry. It grows and shrinks by linear hashing: one shard is
-- split, or two are merged, at a time. Its state is { id, count, fields, shards, span, due, audit, isShort },
-- which docs/storage-format.md explains.
local calls = require('common.calls')
local coding = require('storage.coding')
local crc32 = require('storage.crc32')
local drafts = require('storage.drafts')
local errors = require('common.errors')
local moves = require('storage.moves')
local numbers = require('common.numbers')
local states = require('storage.states')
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
  return #stored < BYTES_A_FIELD and 1 or math.min(1 + math.floor(#stored / BYTES_A_FIELD), LIST_MEAN)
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

-- The name of a shard, for code that only counts or deletes it.
function lanes.keyOf(store, lane, index)
  return store.base .. lane.id .. numbers.decimal(index)
end

-- The name of a shard, for code that reads or writes entries. In a lane that is known to have lost some, a shard that is
-- absent raises an error: a read must not take it for empty, and a write must not make it anew.
function lanes.nameOf(store, lane, index)
  local known = store.shardNames[lane.id]
  if known[index] then return known[index] end
  local name = store.base .. lane.id .. (index == 0 and '0' or numbers.decimal(index))
  if lane.isShort then return call('EXISTS', name) == 1 and name or error(errors.LOST_PART) end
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
  -- This is the lesser of 96 and 36% of the most. It runs for every write, so it does without math.min.
  local mean = most > 266 and 96 or most * 0.36
  if SHARDS[id] == HASH then return most, mean end
  return math.huge, (id == 's' or mean < LIST_MEAN) and mean or LIST_MEAN
end

-- Adds to the counts for a change to one shard. A recount that is under way, and has passed that shard, gets it too.
function lanes.adjust(lane, index, entries, fields)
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

-- When a shard of expiring entries expires. Nil for any other shard.
local function deadlineOf(lane, shard)
  local deadline = lanes.EXPIRING[lane.id] and call('PEXPIRETIME', shard)
  return deadline and deadline > 0 and numbers.decimal(deadline) or nil
end

-- Puts off a shard's expiry until the deadline, unless it is later already. Returns whether it did.
function lanes.outlast(shard, deadline)
  return call('PEXPIREAT', shard, numbers.decimal(deadline), 'GT') == 1
end

-- Adds items to a shard, which then lives until the deadline at least.
local function fill(shard, lane, items, deadline)
  if #items == 0 then return end
  local hasDeadline = not deadline or call('PEXPIREAT', shard, deadline, 'GT') == 1
  calls.callWith(SHARDS[lane.id].add, shard, items)
  if not hasDeadline then call('PEXPIREAT', shard, deadline, 'NX') end
end

-- Writes a shard anew, with these items or its own. That is the only way back to the compact encoding.
function lanes.rebuild(store, lane, index, items)
  local shard = lanes.nameOf(store, lane, index)
  drafts.replace(shard, store.place, fill, lane, items or lanes.readShard(store, lane, index), deadlineOf(lane, shard))
end

-- Parts a shard's items into those whose field has this remainder under hashOf(field) % span, and the others.
local function partition(items, step, hashOf, span, remainder)
  local chosen, others, chosenCount, otherCount = {}, {}, 0, 0
  for at = 1, #items, step do
    local field, last = items[at], items[at + step - 1]
    if hashOf(field) % span == remainder then
      chosen[chosenCount + 1], chosen[chosenCount + step], chosenCount = field, last, chosenCount + step
    else
      others[otherCount + 1], others[otherCount + step], otherCount = field, last, otherCount + step
    end
  end
  return chosen, others
end

-- A chunk stays with its entry.
local function hashOfOwner(field)
  return crc32(coding.chunkOwner(field) or field)
end

-- The `point` of a move that takes items from one shard to another, after which the lane has `shards` shards.
local function pointer(store, lane, from, to, items, step, shards)
  local entries, fields = lanes.measure(store, lane, items, step)
  local before = lane.shards
  return function(isNew)
    local sign = isNew and 1 or -1
    lanes.adjust(lane, from, -sign * entries, -sign * fields)
    lanes.adjust(lane, to, sign * entries, sign * fields)
    lane.shards = isNew and shards or before
    lane.span = states.spanOf(lane.shards)
  end
end

local function split(store, lane)
  local from, to, span, kind = lane.shards - lane.span / 2, lane.shards, lane.span, SHARDS[lane.id]
  local source, target = lanes.nameOf(store, lane, from), lanes.nameOf(store, lane, to)
  local isList, isChunked = kind == LIST, store.state.chunked and kind == HASH
  -- A hash or set is split by a copy, each half of which loses the other's fields. So no value passes through Lua.
  local items, step = isList and lanes.readShard(store, lane, from) or call(kind.fields, source), isList and 2 or 1
  local leaving, staying = partition(items, step, isChunked and hashOfOwner or crc32, span, to)
  return moves.run({
    write = function()
      call('DEL', target)
      if isList then return fill(target, lane, leaving, deadlineOf(lane, source)) end
      call('COPY', source, target)
      calls.callWith(kind.remove, target, staying)
    end,
    point = pointer(store, lane, from, to, leaving, step, lane.shards + 1),
    remove = function()
      if not isList then return calls.callWith(kind.remove, source, leaving) end
      if leaving[1] then lanes.rebuild(store, lane, from, staying) end
    end,
    undo = function() call('DEL', target) end,
  }, store)
end

local function merge(store, lane)
  local from, kind = lane.shards - 1, SHARDS[lane.id]
  local to = from - states.spanOf(from) / 2
  local source, target = lanes.nameOf(store, lane, from), lanes.nameOf(store, lane, to)
  local items, step = lanes.readShard(store, lane, from)
  if kind.size and call(kind.size, target) + #items / step > lanes.capacity(lane) then return false end
  -- Entries that a recount has not seen will now be in a shard that it has passed.
  local audit = lane.audit
  if audit and lane.due and to < audit.at and from >= audit.at then audit.due = math.min(audit.due or lane.due, lane.due) end
  return moves.run({
    write = function() fill(target, lane, items, deadlineOf(lane, source)) end,
    point = pointer(store, lane, from, to, items, step, from),
    remove = function() call('DEL', source) end,
    undo = function()
      local isMoved, own, all = {}, {}, lanes.readShard(store, lane, to)
      for at = 1, #items, step do isMoved[items[at]] = true end
      for at = 1, #all do
        if not isMoved[all[at - (at - 1) % step]] then own[#own + 1] = all[at] end
      end
      lanes.rebuild(store, lane, to, own)
    end,
  }, store)
end

-- The step that a lane needs if it is too full, or emptier than `leastFill`.
local function resizingFor(store, lane, leastFill)
  local _, mean = lanes.capacity(lane)
  if mean < 1 then mean = 1 end
  local isTooFull = lane.fields > lane.shards * mean
  local isTooEmpty = lane.shards > 1 and lane.fields <= (lane.shards - 1) * mean * leastFill
  if not isTooFull and not isTooEmpty or store.state.draining or lane.isShort then return nil end
  return isTooFull and split or merge
end

function lanes.needsResize(store, lane, leastFill)
  return resizingFor(store, lane, leastFill) ~= nil
end

-- Splits or merges one shard if the lane is too full, or emptier than `leastFill`. Returns whether it did.
-- It raises no error: one that fails leaves the lane as it was, and must not fail the write that it follows.
function lanes.resize(store, lane, leastFill)
  local step = resizingFor(store, lane, leastFill)
  return step ~= nil and errors.attempt(step, store, lane) == true
end

return lanes
