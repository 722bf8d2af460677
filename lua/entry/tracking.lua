-- What src/router/client/noloop.ts calls on a tracking client's own link.
local events = require('storage.events')
local keys = require('storage.keys')
local namespaces = require('namespaces')

local tracking = {}

-- A larger record would keep Redis busy for too long. It is left to its pin, which has the proxy decode it.
local MAX_DECODED_BYTES = 8192

-- { keys }: unpacks the small ones.
function tracking.unpack(request)
  local count = 0
  for _, key in ipairs(events.needPlainKeys() and {} or request.keys) do
    local namespace = namespaces.of(key)
    local form, found, expiresAt = keys.locate(key, namespace)
    if form == 'packed' and #(type(found) == 'table' and found.stored or found) <= MAX_DECODED_BYTES then
      keys.unpackSmall(key, namespace, nil, found, expiresAt)
      count = count + 1
    end
  end
  return { unpacked = count }
end

return tracking
