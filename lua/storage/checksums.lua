-- Checksums of what many keys depend on. src/format/checksums.ts is the proxy's side.
local sub = string.sub

local checksums = { SEAL_BYTES = 7 }

local ID_DIGITS = 16

-- Names a symbol table or a vocabulary by its content.
function checksums.idOf(bytes)
  return sub(redis.sha1hex(bytes), 1, ID_DIGITS)
end

-- Earlier releases gave a vocabulary a shorter, random stamp, which says nothing of its bytes.
function checksums.isId(stamp)
  return #stamp == ID_DIGITS
end

-- Appends a checksum, as a MessagePack string of six hex digits. It also covers the `name` of the value.
function checksums.seal(bytes, name)
  return bytes .. '\166' .. sub(redis.sha1hex(name and name .. bytes or bytes), 1, 6)
end

-- The bytes that were sealed, or nil if they or their checksum have changed.
function checksums.unseal(sealed, name)
  local bytes = sub(sealed, 1, -checksums.SEAL_BYTES - 1)
  return checksums.seal(bytes, name) == sealed and bytes or nil
end

return checksums
