-- Leads from a member of a big sorted set to its segment. It holds a hash of each member and not the member, so it only
-- names candidates: two members may have one hash, and a write that fails may leave an entry behind.
-- The entries are in buckets: `state.buckets` strings that grow in number by linear hashing. An entry
-- is four bytes of hash, three of the segment's id, and a stamp that tells a scan when the member last changed its segment.
local errors = require('common.errors')
local moves = require('storage.moves')
local numbers = require('common.numbers')
local segmentKeys = require('storage.segment_keys')

local call, find, sub, concat = redis.call, string.find, string.sub, table.concat
local pack, unpackBytes, keyOf = struct.pack, struct.unpack, segmentKeys.bucketOf
local memberIndex = {}

local ENTRY, ENTRY_BYTES, HASH_BYTES = '>I4I3B', 8, 4
-- A bucket is a key, which costs as much as ten entries, and adding or removing an entry writes all of it.
local MEAN_ENTRIES = 64
-- `state.transfers` counts the members that have changed their segment. A stamp stands for so many of them. Stamps run
-- from 1 to 255 and then start again, and 0 is for a member that has never moved.
local TRANSFERS_A_STAMP, STAMPS = 4096, 255
memberIndex.STAMPED_TRANSFERS = TRANSFERS_A_STAMP * STAMPS

-- The generation is random, so nobody can choose members that all fall into one bucket.
local function hashOf(store, member)
  return tonumber(sub(redis.sha1hex(store.state.generation .. member), 1, 8), 16)
end

-- The least power of two above a number of buckets.
local function spanOf(buckets)
  local _, exponent = math.frexp(buckets)
  return 2 ^ exponent
end

-- The key of the bucket for a hash, and how many hashes apart those in it are.
local function bucketFor(store, hash)
  local buckets = store.state.buckets
  local span = spanOf(buckets)
  local number = hash % span
  if number >= buckets then number = number - span / 2 end
  return keyOf(store, number), (number < buckets - span / 2 or number >= span / 2) and span or span / 2
end

-- A bucket always exists, even if it is empty.
local function read(key)
  return call('GET', key) or error(errors.LOST_PART)
end

-- Where the next entry that starts with these bytes is.
local function findEntry(bucket, start, from)
  local at = find(bucket, start, from, true)
  while at and at % ENTRY_BYTES ~= 1 do at = find(bucket, start, at + 1, true) end
  return at
end

-- Counts members that change their segment, and returns their stamp.
local function stampFor(state, count)
  state.transfers = (state.transfers or 0) + count
  return math.floor(state.transfers / TRANSFERS_A_STAMP) % STAMPS + 1
end

local function split(store)
  local state = store.state
  local span = spanOf(state.buckets)
  local source = keyOf(store, state.buckets - span / 2)
  local bucket, leaving, staying = read(source), {}, {}
  for at = 1, #bucket, ENTRY_BYTES do
    local side = unpackBytes('>I4', bucket, at) % span == state.buckets and leaving or staying
    side[#side + 1] = sub(bucket, at, at + ENTRY_BYTES - 1)
  end
  call('MSET', source, concat(staying), keyOf(store, state.buckets), concat(leaving))
  state.buckets = state.buckets + 1
  return true
end

local function merge(store)
  local last = store.state.buckets - 1
  local source, target = keyOf(store, last), keyOf(store, last - spanOf(last) / 2)
  local own = read(target)
  moves.run({
    write = function() call('SET', target, own .. read(source)) end,
    remove = function() call('DEL', source) end,
    undo = function() call('SET', target, own) end,
  })
  store.state.buckets = last
  return true
end

-- A step that fails leaves the index whole, and must not fail the write that it follows.
local function resize(store)
  local state = store.state
  repeat
    local step = state.indexed > state.buckets * MEAN_ENTRIES and split
      or state.buckets > 1 and state.indexed <= (state.buckets - 1) * MEAN_ENTRIES * 0.75 and merge
  until not step or errors.attempt(step, store) ~= true
end

-- Replaces the bucket of each member with what change(bucket, hash) returns, all in one write.
local function rewrite(store, items, change)
  local words, placeOf = {}, {}
  for at = 1, #items, 2 do
    local hash = hashOf(store, items[at])
    local key = bucketFor(store, hash)
    local place = placeOf[key]
    if not place then
      place = #words + 2
      words[place - 1], words[place], placeOf[key] = key, read(key), place
    end
    words[place] = change(words[place], hash)
  end
  if words[1] then call('MSET', unpack(words)) end
end

-- Notes that members are in a segment. `items` are members and scores in turn, and `from` is the id of the segment that
-- they are about to leave, if any.
function memberIndex.add(store, id, items, from)
  local state = store.state
  if (state.buckets or 0) == 0 then
    call('SET', keyOf(store, 0), '')
    state.buckets, state.indexed = 1, 0
  end
  -- A scan goes through the remainder first, so it cannot miss a member that comes from there.
  local stamp = from and from > 0 and stampFor(state, #items / 2) or 0
  rewrite(store, items, function(bucket, hash) return bucket .. pack(ENTRY, hash, id, stamp) end)
  state.indexed = state.indexed + #items / 2
  resize(store)
end

-- Notes that members have left a segment. One that has no entry is passed over.
function memberIndex.remove(store, id, items)
  local state, removed = store.state, 0
  if (state.buckets or 0) == 0 then return end
  rewrite(store, items, function(bucket, hash)
    local at = findEntry(bucket, pack('>I4I3', hash, id), 1)
    if not at then return bucket end
    removed = removed + 1
    return sub(bucket, 1, at - 1) .. sub(bucket, at + ENTRY_BYTES)
  end)
  state.indexed = state.indexed - removed
  resize(store)
end

-- Takes out all the entries that name these segments, with no need to know their members. This reads the whole index.
function memberIndex.removeSegments(store, ids)
  local state, replacements = store.state, {}
  for _, id in ipairs(ids) do replacements[pack('>I3', id)] = '' end
  for number = 0, (state.buckets or 0) - 1 do
    local key = keyOf(store, number)
    local bucket = read(key)
    local kept = string.gsub(bucket, '....(...).', replacements)
    if #kept < #bucket then call('SET', key, kept) end
    state.indexed = state.indexed - (#bucket - #kept) / ENTRY_BYTES
  end
  resize(store)
end

-- Calls look(store, id, member) for each segment that may have the member, until it returns something. Returns that,
-- the id, and where the entry is: its bucket and its offset.
function memberIndex.search(store, member, look)
  if (store.state.buckets or 0) == 0 then return nil end
  local hash = hashOf(store, member)
  local key, start = bucketFor(store, hash), pack('>I4', hash)
  local bucket = read(key)
  local at = findEntry(bucket, start, 1)
  while at do
    local id = unpackBytes('>I3', bucket, at + HASH_BYTES)
    local found = look(store, id, member)
    if found then return found, id, key, at - 1 end
    at = findEntry(bucket, start, at + ENTRY_BYTES)
  end
end

function memberIndex.has(store, id, member)
  return memberIndex.search(store, member, function(_, candidate) return candidate == id end) == true
end

-- Makes an entry that memberIndex.search has just found lead to another segment.
function memberIndex.redirect(store, id, key, offset)
  call('SETRANGE', key, numbers.indexes[offset + HASH_BYTES], pack('>I3B', id, stampFor(store.state, 1)))
end

-- One step of a walk over the members that may have changed their segment in the last so many transfers. For each it
-- calls visit(id, isIt), where isIt(member) tells which of the segment's members that is. Returns the next cursor, or 0.
-- As in Redis's own tables, the cursor counts from its highest bit, so that buckets may split and merge meanwhile.
function memberIndex.walkTransferred(store, cursor, transfers, visit)
  if (store.state.buckets or 0) == 0 then return 0 end
  local key, stride = bucketFor(store, cursor)
  local bucket, now = read(key), store.state.transfers or 0
  local newest = math.floor(now / TRANSFERS_A_STAMP)
  local stampsBack = newest - math.floor((now - transfers) / TRANSFERS_A_STAMP)
  for at = 1, #bucket, ENTRY_BYTES do
    local hash, id, stamp = unpackBytes(ENTRY, bucket, at)
    if stamp > 0 and (newest + 1 - stamp) % STAMPS <= stampsBack then
      visit(id, function(member) return hashOf(store, member) == hash end)
    end
  end
  local digit = stride / 2
  cursor = cursor % stride
  while digit >= 1 and cursor >= digit do cursor, digit = cursor - digit, digit / 2 end
  return digit >= 1 and cursor + digit or 0
end

return memberIndex
