-- A store as a map from field to value and expiry. A value is a string or a record. An entry is in one page or one
-- shard; one that fits neither is the caller's to keep plain. `hash` is as entry.batch describes it, and may be nil.
local clock = require('common.clock')
local coding = require('storage.coding')
local crc32 = require('storage.crc32')
local errors = require('common.errors')
local lanes = require('storage.lanes')
local moves = require('storage.moves')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local shards = require('storage.shards')
local stubs = require('storage.stubs')
local upstream = require('upstream')

local entries = {}

-- No string that is longer than this could be coded small enough for chunks.
entries.MAX_VALUE_BYTES = 2048
local MAX_FIELD_BYTES = 512
-- As `withValues`, this also asks for the entries that have expired but are not yet swept.
entries.EVEN_EXPIRED = {}

-- The stored field, its hash, and the id of the lane that holds it while it has no expiry.
local function address(store, field, hash)
  local isSet = store.state.kind == 'set'
  local isStoredAsIs = hash and hash < 0
  if isStoredAsIs then return field, hash, isSet and 'i' or 'a' end
  if isSet and numbers.isInteger(field) then return field, hash or crc32(field), 'i' end
  local stored = coding.encodeField(field)
  return stored, hash or crc32(stored), 'a'
end

local LANES = { 'a', 'l', 'x', 'e' }
-- By a field's length, the lane that last had one. Keys with names alike mostly have values alike.
local likely = {}

-- As search(), in a store that has lost shards. That one of them could have the field is no error if another lane has it.
local function searchWhatIsLeft(run, store, field, hash, home, spare)
  local failure
  for _, id in ipairs(home == 'i' and { home } or LANES) do
    local lane = id ~= spare and lanes.occupied(store, id)
    local found = lane and errors.attempt(run, store, lane, field, hash)
    if found and not errors.isError(found) then return found, id end
    failure = failure or found
  end
  if failure then error(failure) end
end

-- Runs shards.read or shards.erase on each lane that may have a field, except the lane `spare`, until one has it.
-- Returns the result and that lane's id. `home` is the lane from address().
local function search(run, store, field, hash, home, spare)
  local state = store.state
  if state.lacksParts then return searchWhatIsLeft(run, store, field, hash, home, spare) end
  local byId, first = state.lanes, home == 'i' and home or likely[#field] or home
  local lane = first ~= spare and byId[first]
  local found = lane and lane.count > 0 and run(store, lane, field, hash)
  if found or home == 'i' then return found, first end
  for at = 1, 4 do
    local id = LANES[at]
    lane = byId[id]
    found = lane and id ~= first and id ~= spare and lane.count > 0 and run(store, lane, field, hash)
    if found then
      likely[#field] = id
      return found, id
    end
  end
end

-- Looks in the shards alone. Returns the stored value and its expiry, or nil and, third, whether an expired entry is left.
local function read(store, field, hash)
  if #field > MAX_FIELD_BYTES then return nil end
  local stored, id = search(shards.read, store, address(store, field, hash))
  if not stored or not lanes.EXPIRING[id] then return stored or nil end
  local expiresAt, rest = coding.splitExpiring(store, stored)
  if expiresAt < clock.now() then return nil, nil, true end
  return rest, expiresAt
end
entries.read = read

-- As entries.read, for the value wherever it is. Pass `forWrite` if it may be written back.
function entries.get(store, field, hash, forWrite)
  local value = store.state.sheets[1] and pages.get(store, field)
  if value then return value end
  local stored, expiresAt, hasExpired = read(store, field, hash)
  if not stored then return nil, nil, hasExpired end
  value = coding.decodeValue(store, stored)
  if forWrite then coding.keepCode(store, value, stored) end
  return value, expiresAt
end

-- Whether the store may have an entry that has expired but is not yet swept.
function entries.mayHaveExpired(store)
  local short, long = store.state.lanes.x, store.state.lanes.e
  return short and (short.due or 0) < clock.now() or long and (long.due or 0) < clock.now()
end

-- The hash of a field, for a caller that was given none and needs it several times.
function entries.hashOf(store, field)
  local _, hash = address(store, field)
  return hash
end

-- Whether there is an entry, even one that has expired or cannot be decoded.
function entries.has(store, field, hash)
  local stored, _, hasExpired = read(store, field, hash)
  return (stored or hasExpired or store.state.sheets[1] and pages.get(store, field)) and true or false
end

-- Returns whether there was an entry, even one that had expired.
function entries.remove(store, field, hash)
  if store.state.sheets[1] then
    local sheet, layout, page, offset, cell = pages.find(store, field)
    if sheet and cell ~= layout.blank then
      pages.write(store, sheet, page, offset, layout.blank, -1)
      return true
    end
  end
  if #field > MAX_FIELD_BYTES then return false end
  return search(shards.erase, store, address(store, field, hash)) or false
end

-- Gives an entry that has an expiry another one, and touches nothing else of it. Returns false if that takes entries.put.
function entries.renew(store, field, hash, expiresAt)
  if store.state.draining or store.state.lacksParts or #field > MAX_FIELD_BYTES then return false end
  local first, second = lanes.occupied(store, 'e'), lanes.occupied(store, 'x')
  if likely[#field] == 'x' then first, second = second, first end
  local stored
  stored, hash = address(store, field, hash)
  if first and shards.renew(store, first, stored, hash, expiresAt) then return true end
  if not second or not shards.renew(store, second, stored, hash, expiresAt) then return false end
  likely[#field] = second.id
  return true
end

-- Chunks repeat the field, so they are used only where they still beat a plain entry.
local function fits(field, stored, value)
  local size = upstream.settings.value
  if #stored <= size then return #field <= size end
  if #field + 3 > size then return false end
  local chunks = math.ceil((#stored + 2) / size)
  return chunks <= shards.MAX_CHUNKS and (#stored + chunks * (#field + 7)) * 1.12 <= #value + #field + 48
end

local function isInShard(store, field, hash, isNew)
  return not isNew and search(shards.read, store, address(store, field, hash)) or stubs.has(store, field, hash)
end

-- Whether a lane other than this one has entries.
local function hasRival(byId, id)
  for at = 1, 4 do
    local lane = byId[LANES[at]]
    if lane and lane.id ~= id and lane.count > 0 then return true end
  end
end

-- The ends of two moves, once an entry has been written to a lane. Its old value may be in another lane, or in a cell.
local function unwrite(store, lane, field, hash)
  shards.erase(store, lane, field, hash)
end

local FROM_LANE = {
  remove = function(store, lane, field, hash, home) return search(shards.erase, store, field, hash, home, lane.id) end,
  undo = unwrite,
}

local FROM_CELL = {
  remove = function(store, _, _, _, sheet, page, offset, blank) pages.write(store, sheet, page, offset, blank, -1) end,
  undo = unwrite,
}

-- Returns whether the entry is now packed and, if so, whether there was one before. If it is not packed, any old one is
-- still there, for the caller to remove once it has written the value plain.
-- An entry or a stub in a shard moves to a page only by compaction, which scans rely on.
-- A caller that has just found no entry with entries.has passes `isNew`, which spares a second search.
function entries.put(store, field, hash, value, expiresAt, isNew)
  local state, isRecord = store.state, type(value) == 'table'
  local isTooLong = not isRecord and #value > entries.MAX_VALUE_BYTES or #field > MAX_FIELD_BYTES
  if state.draining or isTooLong then return false end
  local sheet, layout, page, offset, old
  if state.sheets[1] then sheet, layout, page, offset, old = pages.find(store, field) end
  local isInCell = sheet and old ~= layout.blank
  local cell = sheet and not (isRecord or expiresAt or sheet.retired) and pages.encode(sheet, layout, value)
  if cell and (isInCell or not isInShard(store, field, hash, isNew)) then
    pages.write(store, sheet, page, offset, cell, isInCell and 0 or 1)
    return true, isInCell
  end
  local stored, home
  field, hash, home = address(store, field, hash)
  local id = home
  if expiresAt then
    stored, id = coding.encodeExpiring(store, value, expiresAt), 'x'
  else
    stored = coding.encodeValue(store, value)
  end
  if not stored or not (id == 'i' or isRecord or fits(field, stored, value)) then return false end
  local longest = upstream.settings.value
  if isRecord and (#stored > longest or #field > longest) then id = expiresAt and 'e' or 'l' end
  local byId = state.lanes
  local lane = byId[id] or lanes.open(store, id)
  local mayMove = not isNew and (isInCell or (byId.x or byId.l or byId.e) and hasRival(byId, id))
  if mayMove then moves.checkRights() end
  local written, replaced = shards.write(store, lane, field, hash, stored, expiresAt, isNew)
  if replaced or not written or not mayMove then return written, replaced end
  if not isInCell then return true, moves.finish(FROM_LANE, store, lane, field, hash, home) end
  moves.finish(FROM_CELL, store, lane, field, hash, sheet, page, offset, layout.blank)
  return true, true
end

-- Calls visit(field, value, expiresAt, stored value, lane's id) for a shard's live entries.
-- Without `withValues` the value is nil. `accepts`, if given, chooses among stored fields.
function entries.eachInShard(store, lane, index, withValues, visit, accepts)
  local id = lane.id
  shards.each(store, lane, index, function(field, stored)
    if accepts and not accepts(field) then return end
    local expiresAt
    if lanes.EXPIRING[id] then
      expiresAt, stored = coding.splitExpiring(store, stored)
      if expiresAt < clock.now() and withValues ~= entries.EVEN_EXPIRED then return end
    end
    local value = withValues and coding.decodeValue(store, stored) or nil
    visit(id == 'i' and field or coding.decodeField(field), value, expiresAt, stored, id)
  end)
end

return entries
