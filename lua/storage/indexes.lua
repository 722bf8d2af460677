-- A search module indexes plain hashes only, so those under an index's prefix are never packed.
local clock = require('common.clock')
local lists = require('common.lists')
local upstream = require('upstream')

local indexes = {}

-- Long enough for every proxy's heartbeat to report the new index.
local RESERVED_MS = 15000
local reservedUntil = {}

function indexes.cover(key)
  for _, prefix in ipairs(upstream.settings.indexedPrefixes or lists.NONE) do
    if string.sub(key, 1, #prefix) == prefix then return true end
  end
  for prefix, deadline in pairs(reservedUntil) do
    if deadline < clock.now() then
      reservedUntil[prefix] = nil
    elseif string.sub(key, 1, #prefix) == prefix then
      return true
    end
  end
  return false
end

-- { prefixes }: those of an index that is about to be made.
function indexes.reserve(request)
  for _, prefix in ipairs(request.prefixes) do reservedUntil[prefix] = clock.now() + RESERVED_MS end
end

return indexes
