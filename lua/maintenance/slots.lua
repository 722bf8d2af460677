-- What a Cluster's primary has in slots that it does not own. src/engine/split-slots.ts says why that matters.
local names = require('storage.names')
local namespaces = require('namespaces')

local slots = {}

local MAX_KEYS_LISTED = 256

local function slotsWhere(isWanted)
  return function(request)
    local found = {}
    for _, slot in ipairs(request.slots) do found[#found + 1] = isWanted(slot) and slot or nil end
    return { slots = found }
  end
end

-- { slots }: those of the slots that have any key here.
slots.withKeys = slotsWhere(function(slot) return redis.call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0 end)

-- { slots }: those that may have a physical key or a head here. A script cannot ask for a type in another node's slot.
slots.withPackedData = slotsWhere(function(slot)
  local listed = redis.call('CLUSTER', 'GETKEYSINSLOT', slot, MAX_KEYS_LISTED)
  for _, key in ipairs(listed) do
    if names.isPhysical(key) or namespaces.of(key) then return true end
  end
  return #listed == MAX_KEYS_LISTED
end)

return slots
