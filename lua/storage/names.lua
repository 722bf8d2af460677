-- Names of physical keys. On a Cluster each carries a tag that puts it in its logical key's slot.
local context = require('context')
local errors = require('common.errors')
local upstream = require('upstream')

local PREFIX = '\255sl:'
local names = { PREFIX = PREFIX, REGISTRY = PREFIX .. 'namespaces' }
-- The registry's name is its copy's hash tag, so that a Cluster keeps both in one slot.
names.REGISTRY_COPY = PREFIX .. '{' .. names.REGISTRY .. '}'
names.UNSTABLE = { err = 'TRYAGAIN Shardlet: the slot is elsewhere or is migrating' }
local PLACE_START, CLOSING_BRACE = PREFIX .. '{', 125
local tags = {}

function names.isPhysical(key)
  return string.byte(key) == 255 and string.sub(key, 1, 4) == PREFIX
end

-- What a byte that leaves the top of a CRC16 adds to it.
local crcSteps = setmetatable({}, { __index = function(known, top)
  local step = top * 256
  for _ = 1, 8 do step = step >= 32768 and bit.bxor(step * 2 - 65536, 4129) or step * 2 end
  known[top] = step
  return step
end })

function names.slotOf(key)
  local brace = string.find(key, '{', 1, true)
  local tag = brace and string.match(key, '^{([^}]+)}', brace) or key
  local crc, bxor, byte = 0, bit.bxor, string.byte
  for at = 1, #tag do
    local low = crc % 256
    crc = bxor(low * 256, crcSteps[bxor((crc - low) / 256, byte(tag, at))])
  end
  return crc % 16384
end

-- CRC16 of two bytes can be run backwards; one of the four checksums that give the slot has no closing brace in its bytes.
local function tagOf(slot)
  for top = 0, 3 do
    local crc = top * 16384 + slot
    for _ = 1, 16 do crc = crc % 2 == 1 and bit.bxor(crc, 4129) / 2 + 32768 or crc / 2 end
    if crc % 256 ~= CLOSING_BRACE and math.floor(crc / 256) ~= CLOSING_BRACE then return crc end
  end
end

-- The start of the names in a slot. Tags are kept as numbers, since the collector would have to visit each string.
function names.placeOfSlot(slot)
  local tag = tags[slot] or tagOf(slot)
  tags[slot] = tag
  return struct.pack('c5>I2B', PLACE_START, tag, CLOSING_BRACE)
end

-- The start of the names that hold a key's data.
function names.placeOf(key)
  return upstream.settings.clustered and (context.place or names.placeOfSlot(names.slotOf(key))) or PREFIX
end

-- The set that lists the generations of a place's collections.
function names.collections(place)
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
  slot = slot or upstream.settings.firstSlot
  return (slot and names.placeOfSlot(slot) or PREFIX) .. 'codings'
end

-- The copy of the registry, of a hash of codings or of a manifest of small keys.
function names.copyOf(key)
  if key == names.REGISTRY then return names.REGISTRY_COPY end
  local placeSize = string.sub(key, 1, #PLACE_START) == PLACE_START and #PLACE_START + 3 or #PREFIX
  return string.sub(key, 1, placeSize) .. 'copy:' .. string.sub(key, placeSize + 1)
end

-- The hash of the values that were set aside in a place.
function names.aside(place)
  return place .. 'aside'
end

-- The name under which storage.drafts writes a key before it takes its place.
function names.draft(place)
  return place .. 'draft'
end

-- A name that holds nothing between commands.
function names.scratch(place)
  return place .. 'scratch'
end

-- Whether the running call may write. A write that changes nothing finds out.
function names.mayWriteIn(place)
  return not errors.isError(redis.pcall('DEL', names.scratch(place)))
end

-- Whether a place is wholly on this node. Redis is asked once in a call, and denies a script a missing key, such as a
-- place's own name, exactly when the slot is elsewhere or is migrating. Of a migration that was left half done, only
-- the members know. Opening a store checks this by itself: ask only to skip a place, or before touching other keys.
function names.isStable(place)
  local settings = upstream.settings
  if not settings.clustered then return true end
  local known = context.stablePlaces or {}
  if known[place] == nil then
    local isSplit = settings.splitPlaces and settings.splitPlaces[place]
    context.stablePlaces, known[place] = known, not isSplit and type(redis.pcall('EXISTS', place)) == 'number'
  end
  return known[place]
end

-- Whether a key is missing and its place on a Cluster is stable. One call tells both, since it is a missing key that
-- Redis denies.
function names.isAbsent(key, place)
  local splitPlaces = upstream.settings.splitPlaces
  if splitPlaces and splitPlaces[place] or redis.pcall('EXISTS', key) ~= 0 then return false end
  context.stablePlaces = context.stablePlaces or {}
  context.stablePlaces[place] = true
  return true
end

-- Raises an error unless a place is stable.
function names.checkStable(place)
  if names.isStable(place) then return end
  -- A client's script may have written by now, so it must not get the error for which the proxy runs it again.
  if not context.answersScript then error(names.UNSTABLE) end
  errors.refuse('a script cannot reach a packed key that it did not declare while its slot is migrating')
end

return names
