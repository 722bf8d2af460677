-- The moves of entries between the segments of a big list or sorted set. A plain key becomes the remainder, and is cut by
-- splitting segments off its front. It is unpacked by merging them into the remainder again. Between any two of these
-- moves the key is whole, so commands need not know how far either has come.
local directory = require('storage.directory')
local errors = require('common.errors')
local introspection = require('common.introspection')
local kinds = require('storage.segment_kinds')
local memberIndex = require('storage.member_index')
local moves = require('storage.moves')
local records = require('storage.records')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')
local upstream = require('upstream')

local call, REMAINDER = redis.call, segmentKeys.REMAINDER

-- Lua decodes a segment of SEGMENT_BYTES in a millisecond or two.
local cutting = { SEGMENT_BYTES = 12288 }

-- Lua would be slow to decode longer entries. A key with no more than LEAST_ENTRIES shorter ones fits a record.
local MAX_MEAN_BYTES, LEAST_ENTRIES = 24576, 16

-- Whether a plain key is one to cut: a list or a sorted set that is too large for a record.
function cutting.suits(key, kind)
  local fixed = upstream.settings.segmentEntries
  if not kinds[kind] then return false end
  local count = call(kinds[kind].size, key)
  if fixed then return count > fixed end
  local bytes = count > LEAST_ENTRIES and introspection.bytesOf(key)
  return bytes and bytes <= count * MAX_MEAN_BYTES and not records.fit(count * kinds[kind].width, bytes)
end

-- The most entries of this mean size that a segment takes.
function cutting.capacityFor(kind, entryBytes)
  local fitting = math.floor(cutting.SEGMENT_BYTES / math.max(entryBytes, 1))
  return upstream.settings.segmentEntries or math.max(math.min(fitting, kinds[kind].mostEntries), 1)
end

-- The entries of a segment that leaves room for more, so that the next insertion does not split it.
local function roomyFill(capacity)
  return math.ceil(capacity * 5 / 6)
end

-- The entries of a new segment. A sorted set's has room for more, since they can arrive anywhere.
function cutting.fillOf(kind, capacity)
  return kind == 'zset' and roomyFill(capacity) or capacity
end

-- The shortest bound that is above one entry, and not above another.
local function boundBetween(lowScore, lowMember, score, member)
  if lowScore < score then return score, '' end
  local shared = 0
  while shared < #lowMember and string.byte(lowMember, shared + 1) == string.byte(member, shared + 1) do shared = shared + 1 end
  return score, string.sub(member, 1, shared + 1)
end

-- A bound may be a part of an entry that a client has deleted since. This makes it a part of the segment's first one.
function cutting.renewBound(store, items)
  local score, member = tonumber(items[2]), items[1]
  local segment = directory.find(store, score, member)
  local lowScore, lowMember = directory.boundOf(segment)
  if directory.rankOf(segment) == 0 then return directory.setBound(store, segment, score, '') end
  if lowScore == score and lowMember == string.sub(member, 1, #lowMember) then return end
  directory.setBound(store, segment, boundBetween(lowScore, lowMember, score, member))
end

local function isIndexed(store, id)
  return store.state.kind == 'zset' and id ~= REMAINDER
end

-- Its arguments are the store, the items, the segment that takes them, whether at its front, a function that
-- removes them from where they were, and the id of that segment.
local TO_SEGMENT = {
  write = function(store, items, to, isAtFront, _, fromId)
    if to.count == 0 then call('DEL', to.key) end
    kinds[store.state.kind].add(to.key, items, isAtFront)
    if isIndexed(store, to.id) then memberIndex.add(store, to.id, items, fromId) end
  end,
  remove = function(_, _, _, _, removeOld) removeOld() end,
  undo = function(store, items, to, isAtFront)
    if to.count == 0 then
      call('DEL', to.key)
    else
      kinds[store.state.kind].remove(to.key, isAtFront and 0 or to.count, isAtFront and -to.count - 1 or -1)
    end
    if isIndexed(store, to.id) then memberIndex.remove(store, to.id, items) end
  end,
}

-- The entries have moved by now, and an index that still names their old segment too does no harm.
local function unindex(store, id, items)
  if isIndexed(store, id) then errors.attempt(memberIndex.remove, store, id, items) end
end

local function nothing() end

-- Writes items as a segment that the directory is yet to list, and returns its id.
local function writeNew(store, items, removeOld, fromId)
  local id = segmentKeys.take(store)
  local to = { id = id, key = segmentKeys.keyOf(store, id), count = 0 }
  local isMoved, failure = pcall(moves.run, TO_SEGMENT, store, items, to, false, removeOld, fromId)
  if not isMoved then
    segmentKeys.release(store, id)
    error(failure, 0)
  end
  segmentKeys.markPlain(store, id, true)
  return id
end

-- Gives a list a new first segment if `step` is -1, and a new last one if it is 1.
function cutting.extend(store, step, items)
  local neighbour = directory.at(store, step < 0 and 0 or store.state.count - 1)
  -- The neighbour is full now. Compaction may have passed it over while it was too short to be worth coding.
  if neighbour.id ~= REMAINDER and segments.formOf(store, neighbour.id) == 'plain' then
    segmentKeys.markPlain(store, neighbour.id, true)
  end
  directory.insert(store, neighbour, step, writeNew(store, items, nothing), #items)
end

-- Moves a segment's first entries, or all, to a new one before it. Returns the new one's id and its items.
function cutting.split(store, segment, count)
  local kind, isWhole = kinds[store.state.kind], count >= segment.count
  count = math.min(count, segment.count)
  local key, rank = segments.thaw(store, segment), directory.rankOf(segment)
  local items = kind.read(key, 0, count)
  local nextScore, nextMember
  if not isWhole and kind.width == 2 then nextScore = tonumber(table.remove(items)) end
  if not isWhole then nextMember = table.remove(items) end
  if #items ~= count * kind.width then error(errors.LOST_PART) end
  local id = writeNew(store, items, function()
    if isWhole then call('DEL', key) else kind.remove(key, 0, count - 1) end
  end, segment.id)
  local score, member = directory.boundOf(segment)
  if nextScore then
    directory.setBound(store, segment, boundBetween(tonumber(items[#items]), items[#items - 1], nextScore, nextMember))
  end
  directory.insert(store, segment, -1, id, count, score, member)
  segments.count(store, directory.at(store, rank + count), -count)
  unindex(store, segment.id, items)
  return id, items
end

-- Moves all of a segment into its neighbour: the one after it if `step` is 1, and the one before if that is -1.
local function merge(store, segment, neighbour, step)
  local items = segments.slice(store, segment, 0, segment.count - 1)
  segments.thaw(store, neighbour)
  moves.run(TO_SEGMENT, store, items, neighbour, step > 0, function() call('DEL', segment.key) end, segment.id)
  directory.add(store, neighbour, segment.count)
  if step > 0 then directory.setBound(store, neighbour, directory.boundOf(segment)) end
  directory.remove(store, segment)
  unindex(store, segment.id, items)
end

-- Splits a segment into even parts of at most so many entries.
function cutting.divide(store, segment, most)
  local rank = directory.rankOf(segment)
  while segment.count > most do
    local count = math.floor(segment.count / math.ceil(segment.count / most))
    cutting.split(store, segment, count)
    rank = rank + count
    segment = directory.at(store, rank)
  end
end

local function balance(store, segment)
  local state = store.state
  if segment.id == REMAINDER then return end
  if segment.count > state.capacity then return cutting.divide(store, segment, state.capacity) end
  if 3 * segment.count > state.capacity then return end
  -- A segment at an end is being popped, and will soon be gone.
  local before, after = directory.next(store, segment, -1), directory.next(store, segment, 1)
  if not before or not after then return end
  local smaller = before.count <= after.count and before or after
  if smaller.id == REMAINDER or smaller.count + segment.count > roomyFill(state.capacity) then return end
  merge(store, segment, smaller, smaller == after and 1 or -1)
end

-- Splits a segment that has grown too large, or merges one that has become small. The client's write has been made
-- by now, and must not fail for this.
function cutting.balance(store, segment)
  errors.attempt(balance, store, segment)
end

-- Looking for the remainder by its id may read the whole directory, so its middle is remembered, which moves least.
-- Without that note, a key that is being cut has it last.
local function findRemainder(store)
  local remainder = directory.at(store, store.remainderAt or store.state.count - 1)
  if not remainder or remainder.id ~= REMAINDER then remainder = directory.withId(store, REMAINDER) end
  store.remainderAt = directory.rankOf(remainder) + math.floor(remainder.count / 2)
  return remainder
end

-- Cuts one segment off the remainder. Returns what cutting.split does.
function cutting.cut(store)
  return cutting.split(store, findRemainder(store), cutting.fillOf(store.state.kind, store.state.capacity))
end

local function startRemainder(store)
  local first = directory.at(store, 0)
  local items, to = segments.slice(store, first, 0, first.count - 1), { id = REMAINDER, key = store.remainder, count = 0 }
  moves.run(TO_SEGMENT, store, items, to, false, function() call('DEL', first.key) end)
  directory.replaceWithRemainder(store, first)
  unindex(store, first.id, items)
end

-- Decoding this many bytes takes as long as moving an entry of a big hash does.
local BYTES_A_UNIT = 16

-- Merges segments into the remainder, for about as long as `budget` entries of a hash take. Returns whether none is left.
function cutting.drain(store, budget)
  local state = store.state
  moves.checkRights()
  state.draining, state.moves = true, state.moves + 1
  if state.segments > 0 and not state.hasRemainder then startRemainder(store) end
  while state.segments > 0 and budget > 0 do
    local remainder = findRemainder(store)
    local before = directory.next(store, remainder, -1)
    local segment = before or directory.next(store, remainder, 1)
    merge(store, segment, remainder, before and 1 or -1)
    budget = budget - segment.count * (1 + state.entryBytes / BYTES_A_UNIT)
  end
  return state.segments == 0
end

return cutting
