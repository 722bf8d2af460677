-- On a Cluster nearly every command meets another slot's store, and to open, compare and save that costs more than the
-- write. So the commonest writes go by the store's row alone, where that has one lane and the write changes nothing but
-- its counts. Anything else is left to storage.entries. Each takes the hash that the proxy has sent.
local coding = require('storage.coding')
local lanes = require('storage.lanes')
local shards = require('storage.shards')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call
local rows = {}

-- This and the next are for stores.changeRow.
local function put(row, field, hash, value, expiresAt)
  if row.id ~= (expiresAt and 'x' or 'a') or row.count == 0 then return false end
  local longest, isAsIs, most, mean = upstream.settings.value, hash < 0, lanes.capacity(row)
  local stored = value
  if expiresAt then
    stored = coding.encodeExpiring(row, value, expiresAt)
  elseif not isAsIs then
    stored = coding.encodeValue(row, value)
  end
  if not isAsIs then field = coding.encodeField(field) end
  if not stored or #stored > longest or #field > longest or row.fields + 1 > row.shards * mean then return false end
  local shard = lanes.shardOf(row, row, hash)
  if most <= 5 * mean and row.fields >= most and call('HLEN', shard) >= most then return false end
  -- A new shard would need its deadline set afterwards, and the entry taken back if that failed.
  if expiresAt and not lanes.outlast(shard, shards.deadlineFor(expiresAt)) and call('PEXPIRETIME', shard) < 0 then
    return false
  end
  local isNew, isSooner = call('HSET', shard, field, stored) == 1, expiresAt and expiresAt < (row.due or math.huge)
  if isSooner then row.due = expiresAt end
  if isNew then row.count, row.fields, row.churn = row.count + 1, row.fields + 1, row.churn + 1 end
  return true, isNew or isSooner
end

local function renew(row, field, hash, expiresAt)
  local due = row.due
  return lanes.EXPIRING[row.id] and row.count > 0 and shards.renew(row, row, coding.encodeField(field), hash, expiresAt),
    row.due ~= due
end

-- As entries.put for a string. If it returns false, it has changed no entry.
function rows.put(namespace, place, field, hash, value, expiresAt)
  return stores.changeRow(namespace, place, put, field, hash, value, expiresAt)
end

-- As entries.renew.
function rows.renew(namespace, place, field, hash, expiresAt)
  return stores.changeRow(namespace, place, renew, field, hash, expiresAt)
end

return rows
