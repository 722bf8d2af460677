-- Many reads or writes of one store in a row. Where one lane of lasting entries holds everything, they
-- go straight to the shard. Anything unusual is left to storage.entries.
local coding = require('storage.coding')
local entries = require('storage.entries')
local lanes = require('storage.lanes')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local shards = require('storage.shards')
local upstream = require('upstream')

local call, byte, shardOf, FIRST_TAG = redis.call, string.byte, lanes.shardOf, coding.FIRST_TAG
local many = {}

-- The only lane of a store that has entries, if there is one and they do not expire.
local function soleLane(store)
  local texts, integers = lanes.occupied(store, 'a'), lanes.occupied(store, 'i')
  if texts and integers or lanes.occupied(store, 'x') or lanes.occupied(store, 'l') or lanes.occupied(store, 'e') then
    return nil
  end
  return texts or integers
end

-- Returns a function like entries.get that gives only the value. No write may come between its calls.
function many.reader(store)
  local lane = not store.state.sheets[1] and soleLane(store)
  if not lane then return entries.get end
  if lane.id == 'i' then
    return function(_, member, hash)
      if not hash then return entries.get(store, member) end
      return call('SISMEMBER', shardOf(store, lane, hash), member) == 1 and ''
    end
  end
  return function(_, field, hash)
    local isStoredAsIs = hash and (hash < 0 or #field < 16 and (byte(field) or 0) < FIRST_TAG)
    if not isStoredAsIs then return entries.get(store, field, hash) end
    local stored = call('HGET', shardOf(store, lane, hash), field)
    local tag = stored and byte(stored)
    if not tag or tag < FIRST_TAG then return stored end
    if tag == FIRST_TAG then return entries.get(store, field, hash) end
    return coding.decodeValue(store, stored)
  end
end

-- Returns a function like entries.put, for entries with no expiry. Where the proxy has marked
-- the hash "as is" (see entry.batch), it need not look at the field or the value.
function many.writer(store)
  -- `longest` is at most 255, so a field within it is also within the limit of entries.put.
  local state, lane, longest = store.state, soleLane(store), upstream.settings.value
  if not lane or state.draining or longest < 16 then return entries.put end
  local isSet, hasSheets = state.kind == 'set', state.sheets[1]
  if isSet and hasSheets then return entries.put end
  if lane.id == 'i' then
    return function(_, member, hash)
      local isInteger = hash and hash < 0
      if not isInteger then return entries.put(store, member, hash, '') end
      local shard, index = shardOf(store, lane, hash)
      if call('SADD', shard, member) == 0 then return true, true end
      return shards.admit(store, lane, shard, index, member), false
    end
  end
  local encodeField, encodeValue, MAX_VALUE_BYTES = coding.encodeField, coding.encodeValue, entries.MAX_VALUE_BYTES
  return function(_, field, hash, value)
    local isUsual = hash and not state.chunked and #value <= MAX_VALUE_BYTES and not (isSet and numbers.isInteger(field))
    if not isUsual then return entries.put(store, field, hash, value) end
    if hasSheets then
      local isReplaced, hasCell = pages.update(store, field, nil, value)
      if isReplaced then return true, true end
      if hasCell then return entries.put(store, field, hash, value) end
    end
    local isAsIs = hash < 0
    local storedField = isAsIs and field or encodeField(field)
    local stored = (isSet or isAsIs and not state.tableSlot) and value or encodeValue(store, value, isAsIs)
    if #storedField > longest or #stored > longest then return entries.put(store, field, hash, value) end
    local shard, index = shardOf(store, lane, hash)
    if call('HSET', shard, storedField, stored) == 0 then return true, true end
    return shards.admit(store, lane, shard, index, storedField), false
  end
end

return many
