-- The order of a big list's or sorted set's segments, and how many entries each has. It is a counted B+tree, so that
-- finding a rank takes about as long among millions of entries as among thousands.
-- A change only touches nodes that are in memory, and is saved with the state in one command. So it cannot fail half
-- done: write to the segment first, and then tell the directory.
-- A segment is given as { id, key, count }. That is void once any segment has been inserted or removed.
local nodes = require('storage.directory_nodes')
local segmentKeys = require('storage.segment_keys')
local upstream = require('upstream')

local byte, floor = string.byte, math.floor
local directory = {}

local MAX_CHILDREN = 64

-- Whether one string sorts before another by its bytes. Lua's own `<` follows the server's locale.
function directory.isBefore(a, b)
  if a == b then return false end
  for at = 1, math.min(#a, #b) do
    local difference = byte(a, at) - byte(b, at)
    if difference ~= 0 then return difference < 0 end
  end
  return #a < #b
end

local function rootOf(store)
  nodes.open(store)
  local root = nodes.get(store, store.state.root, store.state.count)
  root.parent = nil
  return root
end

-- The way back up is noted on the way down.
local function childOf(store, node, at)
  local child = nodes.get(store, node.ids[at], node.counts[at])
  child.parent, child.at = node, at
  return child
end

local function segmentAt(store, leaf, at)
  local id = leaf.ids[at]
  return { id = id, key = segmentKeys.keyOf(store, id), count = leaf.counts[at], leaf = leaf, at = at }
end

-- The segment that has the entry of this rank, from 0, and the entry's offset in it. Nil if there is no such entry.
function directory.at(store, rank)
  local total, node, at = store.state.count, nil, nil
  if rank < 0 or rank >= total then return nil end
  for _ = 1, store.state.depth do
    node = node and childOf(store, node, at) or rootOf(store)
    local counts = node.counts
    if 2 * rank < total then
      at = 1
      while rank >= counts[at] do rank, at = rank - counts[at], at + 1 end
    else
      at, rank = #counts, rank - total + counts[#counts]
      while rank < 0 do rank, at = rank + counts[at - 1], at - 1 end
    end
    total = counts[at]
  end
  return segmentAt(store, node, at), rank
end

-- The last segment of a sorted set for whose lower bound isPassed(score, member, ...) holds, or else the first.
function directory.search(store, isPassed, ...)
  local node, low
  for _ = 1, store.state.depth do
    node = node and childOf(store, node, low) or rootOf(store)
    local scores, members, high = node.scores, node.members, #node.ids
    low = 1
    while low < high do
      local middle = (low + high + (low + high) % 2) / 2
      if isPassed(scores[middle], members[middle], ...) then low = middle else high = middle - 1 end
    end
  end
  return node.ids[low] and segmentAt(store, node, low)
end

local function isAtOrBefore(boundScore, boundMember, score, member)
  return boundScore < score or boundScore == score and not directory.isBefore(member, boundMember)
end

-- The segment of a sorted set in which a member with this score belongs.
function directory.find(store, score, member)
  return directory.search(store, isAtOrBefore, score, member)
end

-- The number of entries before a segment.
function directory.rankOf(segment)
  local rank, node, at = 0, segment.leaf, segment.at
  while node do
    local counts = node.counts
    for before = 1, at - 1 do rank = rank + counts[before] end
    node, at = node.parent, node.at
  end
  return rank
end

-- The segment after this one if `step` is 1, and before it if that is -1. Nil at the end.
function directory.next(store, segment, step)
  if segment.leaf.ids[segment.at + step] then return segmentAt(store, segment.leaf, segment.at + step) end
  return (directory.at(store, directory.rankOf(segment) + (step > 0 and segment.count or -1)))
end

local function findUnder(store, node, depth, id)
  for at, child in ipairs(node.ids) do
    local found = depth > 1 and findUnder(store, childOf(store, node, at), depth - 1, id)
      or depth == 1 and child == id and segmentAt(store, node, at)
    if found then return found end
  end
end

-- The segment with this id, or nil. This may read the whole directory.
function directory.withId(store, id)
  return findUnder(store, rootOf(store), store.state.depth, id)
end

-- The score and the member, or start of one, below which a sorted set's segment has no entry. The first segment takes
-- whatever is below all the others, so its own bound means nothing.
function directory.boundOf(segment)
  local leaf = segment.leaf
  if leaf.scores then return leaf.scores[segment.at], leaf.members[segment.at] end
end

-- Stores are cached by the bytes of their state, so those must change whenever the directory does.
local function noteChange(state, delta)
  state.count, state.churn = state.count + delta, state.churn + 1
end

-- Notes that a segment has so many more entries. It must keep at least one.
function directory.add(store, segment, delta)
  local node, at = segment.leaf, segment.at
  segment.count = node.counts[at] + delta
  while node do
    node.counts[at] = node.counts[at] + delta
    nodes.recounted(store, node)
    node, at = node.parent, node.at
  end
  noteChange(store.state, delta)
end

local function describeIn(parent, at, node)
  parent.counts[at] = nodes.sumOf(node.counts)
  if node.scores then parent.scores[at], parent.members[at] = node.scores[1], node.members[1] end
end

-- Gives a node's later children to a new one beside it. `grewAt` is where it has just got a child.
local function split(store, node, grewAt)
  local state, size, sibling = store.state, #node.ids, nodes.create(store)
  -- Where segments are added at the end, the nodes that they leave behind stay full.
  local kept = grewAt >= size - 1 and math.max(size - 2, 1) or floor(size / 2)
  for at = size, kept + 1, -1 do nodes.insertChild(sibling, 1, nodes.removeChild(node, at)) end
  if not node.parent then
    node.parent, node.at = nodes.create(store), 1
    nodes.insertChild(node.parent, 1, node.id, 0)
    state.root, state.depth = node.parent.id, state.depth + 1
  end
  nodes.insertChild(node.parent, node.at + 1, sibling.id, 0)
  describeIn(node.parent, node.at + 1, sibling)
end

-- Brings the nodes above a leaf up to date after its child at `at` has changed, come or gone.
local function mend(store, node, at)
  local most = math.max(upstream.settings.segmentEntries or MAX_CHILDREN, 3)
  while node do
    if #node.ids > most then split(store, node, at) end
    local parent = node.parent
    nodes.reshaped(store, node)
    if parent and node.ids[1] then
      describeIn(parent, node.at, node)
    elseif parent then
      nodes.removeChild(parent, node.at)
      nodes.delete(store, node)
    elseif not node.ids[1] then
      store.state.depth = 1
    elseif not node.ids[2] and store.state.depth > 1 then
      store.state.root, store.state.depth = node.ids[1], store.state.depth - 1
      nodes.delete(store, node)
    end
    node, at = parent, node.at
  end
end

function directory.setBound(store, segment, score, member)
  local leaf, at = segment.leaf, segment.at
  if not leaf.scores or leaf.scores[at] == score and leaf.members[at] == member then return end
  leaf.scores[at], leaf.members[at] = score, member
  -- Only the nodes of which this is the first segment repeat its bound.
  nodes.reshaped(store, leaf)
  while at == 1 and leaf.parent do
    describeIn(leaf.parent, leaf.at, leaf)
    leaf, at = leaf.parent, leaf.at
    nodes.reshaped(store, leaf)
  end
  noteChange(store.state, 0)
end

local function insertIn(store, leaf, at, id, count, score, member)
  local state = store.state
  nodes.insertChild(leaf, at, id, count, score, member)
  mend(store, leaf, at)
  noteChange(state, count)
  if id == segmentKeys.REMAINDER then state.hasRemainder = true else state.segments = state.segments + 1 end
end

-- Lists a new segment after `neighbour` if `step` is 1, and before it if that is -1.
function directory.insert(store, neighbour, step, id, count, score, member)
  insertIn(store, neighbour.leaf, neighbour.at + (step > 0 and 1 or 0), id, count, score, member)
end

-- Takes out a segment whose key has gone.
function directory.remove(store, segment)
  local state = store.state
  local _, count = nodes.removeChild(segment.leaf, segment.at)
  mend(store, segment.leaf, segment.at)
  noteChange(state, -count)
  store.forms[segment.id], store.hasRemainder = nil, nil
  if segment.id == segmentKeys.REMAINDER then
    state.hasRemainder = nil
  else
    state.segments = state.segments - 1
    segmentKeys.release(store, segment.id)
  end
end

-- Lists the remainder in the place of a segment whose entries it has taken.
function directory.replaceWithRemainder(store, segment)
  local state = store.state
  segment.leaf.ids[segment.at] = segmentKeys.REMAINDER
  nodes.reshaped(store, segment.leaf)
  noteChange(state, 0)
  state.hasRemainder, state.segments, store.forms[segment.id] = true, state.segments - 1, nil
  segmentKeys.release(store, segment.id)
end

-- Gives a new store a directory whose one segment is the remainder.
function directory.create(store, count)
  local state = store.state
  state.count, state.segments, state.lastId, state.lastNode, state.depth = 0, 0, 0, 0, 1
  nodes.open(store)
  local root = nodes.create(store)
  state.root = root.id
  insertIn(store, root, 1, segmentKeys.REMAINDER, count)
end

return directory
