-- A big list or sorted set is a row of segments. Each is one key: a small list or sorted set while it is in use, so that
-- Redis's own commands do the work on it, and a string once it is coded. That string is a byte and then the body of a
-- record. The byte is the slot of the store's table, or 0 for the built-in coding, plus 128 for scores as Redis 7.0
-- prints them.
local codec = require('codings.codec')
local context = require('context')
local directory = require('storage.directory')
local drafts = require('storage.drafts')
local errors = require('common.errors')
local kinds = require('storage.segment_kinds')
local manifests = require('storage.manifests')
local moves = require('storage.moves')
local nodes = require('storage.directory_nodes')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call

local segments = {
  keyOf = segmentKeys.keyOf,
  OLD_SCORES = 128,
  -- Called with the store and the size of each record that Lua has had to decode.
  onDecoded = nil,
  -- Raised when `context.decodesLeft` has run out.
  GAVE_UP = { err = 'SHARDLET-TOO-LONG this command needs its key unpacked' },
}

-- Items by the bytes that they were decoded from, since the same few segments tend to be read again and again.
local cached, cachedBytes = {}, 0
local MAX_CACHED_BYTES, BYTES_AN_ITEM = 2 ^ 17, 8

function segments.forget()
  cached, cachedBytes = {}, 0
end

-- 'plain' or 'coded', or nil if there is no such key.
function segments.formOf(store, id)
  nodes.open(store)
  local form = store.forms[id]
  if form then return form end
  local kind = call('TYPE', segmentKeys.keyOf(store, id)).ok
  form = kind == store.state.kind and 'plain' or kind == 'string' and 'coded' or nil
  store.forms[id] = form
  return form
end

-- For a segment that must exist.
function segments.isPlain(store, id)
  local form = segments.formOf(store, id)
  if form then return form == 'plain' end
  segmentKeys.seenLacking[store.state.generation] = true
  error(errors.LOST_PART)
end

-- Whether the directory lists an id. This may read all of it.
function segments.exists(store, id)
  return directory.withId(store, id) ~= nil
end

-- The slot of the table that a coded segment needs, or nil for the built-in coding.
function segments.slotOf(stored)
  local slot = (string.byte(stored) or 0) % segments.OLD_SCORES
  return slot > 0 and slot or nil
end

-- Whether a coded segment has its scores as another version of Redis prints them.
function segments.hasOtherScores(stored)
  return ((string.byte(stored) or 0) >= segments.OLD_SCORES) ~= (upstream.settings.hasOldScores or false)
end

local function decoderOf(store, slot, tableId)
  if not slot then return codec.untrained(kinds[store.state.kind].typeIndex) end
  if store.decoderId ~= tableId then
    local bytes = manifests.read(store, 'table' .. slot, tableId)
    store.decoder, store.decoderId = codec.open(string.sub(bytes, 2)), tableId
    stores.remember(#bytes / 16)
  end
  return store.decoder
end

-- The items of a coded segment. Others get the same list, so it must not be changed.
function segments.decoded(store, id)
  if context.decodesLeft == 0 then error(segments.GAVE_UP) end
  context.decodesLeft = context.decodesLeft and context.decodesLeft - 1
  local state, stored = store.state, call('GET', segmentKeys.keyOf(store, id)) or error(errors.LOST_PART)
  local slot, known = segments.slotOf(stored), cached[stored]
  local coding = not slot and state.kind or state.tables[slot] or errors.refuse('a packed record is damaged')
  if known and known.coding == coding then return known.items end
  local items, reprint = codec.decode(decoderOf(store, slot, coding), stored, 2), kinds[state.kind].reprint
  if reprint and segments.hasOtherScores(stored) then reprint(items) end
  if cachedBytes > MAX_CACHED_BYTES then segments.forget() end
  cached[stored], cachedBytes = { coding = coding, items = items }, cachedBytes + #stored + #items * BYTES_AN_ITEM
  if segments.onDecoded then segments.onDecoded(store, #stored) end
  return items
end

-- The same, for a segment that the directory has given, and whose count must therefore be right.
function segments.itemsOf(store, segment)
  local items = segments.decoded(store, segment.id)
  if #items ~= segment.count * kinds[store.state.kind].width then errors.refuse('a packed record is damaged') end
  return items
end

-- The items of a segment's entries from one offset to another, both included. This never writes.
function segments.slice(store, segment, first, last)
  local kind = kinds[store.state.kind]
  if segments.isPlain(store, segment.id) then
    local items = kind.read(segment.key, first, last)
    return #items == (last - first + 1) * kind.width and items or error(errors.LOST_PART)
  end
  local all, items = segments.itemsOf(store, segment), {}
  for at = first * kind.width + 1, (last + 1) * kind.width do items[#items + 1] = all[at] end
  return items
end

-- The items of the entries from one rank to another, both included. This never writes.
function segments.range(store, first, last)
  local items, count, left = {}, 0, math.min(last, store.state.count - 1) - first + 1
  local segment, offset = directory.at(store, first)
  while left > 0 do
    local taken = math.min(segment.count - offset, left)
    local slice = segments.slice(store, segment, offset, offset + taken - 1)
    if count == 0 and taken == left then return slice end
    for at = 1, #slice do items[count + at] = slice[at] end
    count, left, offset = count + #slice, left - taken, 0
    segment = left > 0 and directory.next(store, segment, 1)
  end
  return items
end

-- Makes a segment plain for a write, and returns its key.
function segments.thaw(store, segment)
  if segments.isPlain(store, segment.id) then return segment.key end
  moves.checkRights()
  drafts.replace(segment.key, store.place, kinds[store.state.kind].add, segments.itemsOf(store, segment))
  store.forms[segment.id] = 'plain'
  segmentKeys.markPlain(store, segment.id, true)
  return segment.key
end

-- Call as soon as Redis has added entries to a segment or removed some. Returns whether it needs cutting.balance.
function segments.count(store, segment, delta)
  if delta == 0 then return false end
  if segment.leaf.counts[segment.at] + delta == 0 then
    directory.remove(store, segment)
    return false
  end
  directory.add(store, segment, delta)
  local capacity = store.state.capacity
  return segment.id ~= segmentKeys.REMAINDER and (segment.count > capacity or delta < 0 and 3 * segment.count <= capacity)
end

return segments
