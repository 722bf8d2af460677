-- What a proxy asks when it cannot get a key unpacked.
local context = require('context')
local keys = require('storage.keys')
local namespaces = require('namespaces')

local refusals = {}

-- Is called as a write and does nothing, so it returns at once unless Redis has paused writes.
function refusals.probe() end

-- Redis cannot see a record change, so for WATCH the proxy compares these. A key's fingerprint is its form, or for a
-- packed small key a digest of its value and its expiry.
function refusals.fingerprints(request)
  local taken = {}
  for index, key in ipairs(request.keys) do
    context.place = false
    local form, found, expiresAt = keys.locate(key, namespaces.of(key))
    local bytes = form == 'packed' and (type(found) == 'table' and 'r' .. found.stored or 's' .. found)
    taken[index] = bytes and redis.sha1hex(string.format('%.0f ', expiresAt or 0) .. bytes) or form
  end
  return { fingerprints = taken }
end

return refusals
