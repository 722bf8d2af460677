-- No packed key can be read without the codings and the registry, so each of these hashes has a copy in Redis, in which
-- every value has a checksum. FLUSHDB and SWAPDB take a hash together with its copy, so one that is alone was lost.
local checksums = require('storage.checksums')
local names = require('storage.names')

local call = redis.call
local copies = {}

-- A field's value, or false. The copy is asked first, since only it can be checked. A field that has no copy yet is
-- taken on trust.
function copies.get(key, field)
  local sealed = call('HGET', names.copyOf(key), field)
  local value = sealed and checksums.unseal(sealed, field)
  if value then return value end
  value = call('HGET', key, field)
  if not value or not sealed then return value end
  -- The copy is damaged. Whichever of its value and its checksum is still right vouches for the original.
  local expected, at = checksums.seal(value, field), -checksums.SEAL_BYTES
  return (string.sub(sealed, at) == string.sub(expected, at) or string.sub(sealed, 1, at - 1) == value) and value
end

-- The values that copies.get gives, by field. Where a hash and its copy agree, no checksum needs to be worked out.
function copies.getAll(key)
  local own, copied, values = call('HGETALL', key), call('HGETALL', names.copyOf(key)), {}
  for at = 1, #own, 2 do values[own[at]] = own[at + 1] end
  for at = 1, #copied, 2 do
    local field = copied[at]
    local agrees = values[field] == string.sub(copied[at + 1], 1, -checksums.SEAL_BYTES - 1)
    if not agrees and not names.isPhysical(field) then values[field] = copies.get(key, field) or nil end
  end
  return values
end

function copies.put(key, field, value)
  call('HSET', names.copyOf(key), field, checksums.seal(value, field))
  call('HSET', key, field, value)
end

function copies.remove(key, field)
  call('HDEL', names.copyOf(key), field)
  return call('HDEL', key, field)
end

-- The fields that the hash or its copy has, as a set. It leaves out the notes of storage.losses, which have physical names.
function copies.fieldsOf(key)
  local fields = {}
  for _, field in ipairs(call('HKEYS', key)) do fields[field] = true end
  for _, field in ipairs(call('HKEYS', names.copyOf(key))) do fields[field] = not names.isPhysical(field) or nil end
  return fields
end

return copies
