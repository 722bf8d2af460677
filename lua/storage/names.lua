-- Names of physical keys. On a Cluster each carries a tag that puts it in its logical key's slot.
local context = require('context')

local PREFIX = '\255sl:'
local names = { PREFIX = PREFIX, REGISTRY = PREFIX .. 'namespaces' }
names.UNSTABLE = { err = 'TRYAGAIN Shardlet: the slot is elsewhere or is migrating' }
local crcSteps, places = {}, {}

function names.isPhysical(key)
  return string.byte(key) == 255 and string.sub(key, 1, 4) == PREFIX
end

function names.slotOf(key)
  local tag = string.match(key, '^[^{]*{([^}]+)}') or key
  local crc = 0
  for at = 1, #tag do
    local top = bit.bxor(math.floor(crc / 256), string.byte(tag, at))
    local step = crcSteps[top]
    if not step then
      step = top * 256
      for _ = 1, 8 do step = step >= 32768 and bit.bxor(step * 2 - 65536, 4129) or step * 2 end
      crcSteps[top] = step
    end
    crc = bit.bxor(crc % 256 * 256, step)
  end
  return crc % 16384
end

-- The start of the names in a slot. CRC16 of two bytes can be run backwards; one of the four
-- checksums that give the slot has no closing brace in its bytes.
function names.placeOfSlot(slot)
  for top = 0, 3 do
    if places[slot] then break end
    local crc = top * 16384 + slot
    for _ = 1, 16 do crc = crc % 2 == 1 and bit.bxor(crc, 4129) / 2 + 32768 or crc / 2 end
    local tag = struct.pack('>I2', crc)
    if not string.find(tag, '}', 1, true) then places[slot] = PREFIX .. '{' .. tag .. '}' end
  end
  return places[slot]
end

-- The start of the names that hold a key's data.
function names.placeOf(key)
  return context.settings.clustered and (context.place or names.placeOfSlot(names.slotOf(key))) or PREFIX
end

-- The set that lists the generations of a place's collections.
function names.roll(place)
  return place .. 'collections'
end

-- The manifest of a namespace's small keys in a place.
function names.strings(namespace, place)
  if place ~= PREFIX then return place .. 'n:' .. namespace.pattern end
  namespace.manifest = namespace.manifest or place .. 'n:' .. namespace.pattern
  return namespace.manifest
end

-- The hash of trained codings. A Cluster has several copies, and the proxies name the two slots of this primary's.
function names.codings(slot)
  slot = slot or context.settings.firstSlot
  return (slot and names.placeOfSlot(slot) or PREFIX) .. 'codings'
end

-- A name that holds nothing between commands.
function names.scratch(place)
  return place .. 'scratch'
end

-- Redis denies a script a missing key, such as a place's own name, exactly when the slot is elsewhere or is migrating.
function names.isStable(place)
  return not context.settings.clustered or not context.isError(redis.pcall('EXISTS', place))
end

return names
