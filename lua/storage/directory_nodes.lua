-- The nodes of a directory, as fields of its store's manifest. A node lists its children's `ids`, which are segments in
-- a leaf, and the `counts` of their entries. For a sorted set it also has their lower bounds, as `scores` and `members`.
-- Most writes change only counts, so those have a field of their own.
local checksums = require('storage.checksums')
local context = require('context')
local errors = require('common.errors')
local numbers = require('common.numbers')
local stores = require('storage.stores')

local nodes = {}

local MAX_CACHED_NODES = 1024

function nodes.sumOf(counts)
  local sum = 0
  for at = 1, #counts do sum = sum + counts[at] end
  return sum
end

local function remember(store, id, shape, counts)
  local name = numbers.decimal(id)
  local node = { id = id, shape = shape, ids = shape[1], scores = shape[2], members = shape[3], counts = counts,
    shapeField = 'n' .. name, countsField = 'c' .. name }
  store.nodes[id], store.nodeCount = node, store.nodeCount + 1
  stores.remember(#counts)
  return node
end

-- Call before the first use of a node. The cache is emptied only between calls, when nothing refers to its nodes.
function nodes.open(store)
  if store.openedIn == context.stores then return end
  store.openedIn, store.forms = context.stores, {}
  if not store.nodes or store.nodeCount > MAX_CACHED_NODES then store.nodes, store.nodeCount = {}, 0 end
end

-- `count` is the number of entries that the node must lead to, by which damage to its counts shows.
function nodes.get(store, id, count)
  if store.nodes[id] then return store.nodes[id] end
  local name = numbers.decimal(id)
  local fields = redis.call('HMGET', store.key, 'n' .. name, 'c' .. name)
  local isSound, shape, counts = pcall(function()
    local shape, counts = cmsgpack.unpack(checksums.unseal(fields[1])), cmsgpack.unpack(fields[2])
    assert(#counts == #shape[1] and nodes.sumOf(counts) == count)
    return shape, counts
  end)
  if not isSound then error(errors.LOST_MANIFEST) end
  return remember(store, id, shape, counts)
end

local function packShape(node)
  return checksums.seal(cmsgpack.pack(node.shape))
end

local function packCounts(node)
  return cmsgpack.pack(node.counts)
end

function nodes.recounted(store, node)
  stores.setField(store, node.countsField, node, packCounts)
end

function nodes.reshaped(store, node)
  stores.setField(store, node.shapeField, node, packShape)
  nodes.recounted(store, node)
end

function nodes.create(store)
  local state = store.state
  state.lastNode = state.lastNode + 1
  local node = remember(store, state.lastNode, state.kind == 'zset' and { {}, {}, {} } or { {} }, {})
  nodes.reshaped(store, node)
  return node
end

function nodes.delete(store, node)
  stores.setField(store, node.shapeField, false)
  stores.setField(store, node.countsField, false)
  store.nodes[node.id] = nil
end

function nodes.insertChild(node, at, id, count, score, member)
  table.insert(node.ids, at, id)
  table.insert(node.counts, at, count)
  if not node.scores then return end
  table.insert(node.scores, at, score or 0)
  table.insert(node.members, at, member or '')
end

-- Returns what nodes.insertChild takes after `at`.
function nodes.removeChild(node, at)
  return table.remove(node.ids, at), table.remove(node.counts, at), node.scores and table.remove(node.scores, at),
    node.members and table.remove(node.members, at)
end

return nodes
