-- Lossless forms of fields and values. Bytes from 0xF7 up, which no UTF-8 text starts with, are tags.
-- Symbol coding is done by the proxy, which sends the result along; all decoding is here.
local codec = require('codings.codec')
local manifests = require('storage.manifests')
local numbers = require('common.numbers')

local byte, char, find, format, gsub, sub = string.byte, string.char, string.find, string.format, string.gsub, string.sub
local lower = string.lower

local coding = {
  -- The lowest tag. It marks the first chunk of a value that was cut into several.
  FIRST_TAG = 247,
  RECORD = 255,
  -- The codes that the proxy has sent with this call: by a symbol table's id, a map from each value to its coded bytes.
  offered = {},
  -- Called with each store whose table this call could use.
  onTableUse = nil,
}

-- The upper-case form of a UUID or of hex text has the tag of the lower-case one plus 2.
local RAW, UUID, HEX, UPPER_UUID, FIRST_TABLE, RECORD = 248, 249, 250, 251, 253, coding.RECORD
local FIELD_RAW, FIELD_HEX, FIELD_CHUNK = 248, 250, 252
local UUID_TEXT = '^(%x%x%x%x%x%x%x%x)%-(%x%x%x%x)%-(%x%x%x%x)%-(%x%x%x%x)%-(%x%x%x%x%x%x%x%x%x%x%x%x)$'
local UUID_BYTES = '>I4I2I2I2I6'

local pairBytes = setmetatable({}, { __index = function(known, pair)
  known[pair] = char(tonumber(pair, 16))
  return known[pair]
end })
local bytePairs = setmetatable({}, { __index = function(known, one)
  known[one] = format('%02x', byte(one))
  return known[one]
end })

local function fromHex(text)
  return (gsub(text, '..', pairBytes))
end

local function toHex(bytes)
  return (gsub(bytes, '.', bytePairs))
end

-- Nil for text that is no UUID.
local function fromUuid(text)
  local a, b, c, d, e = string.match(text, UUID_TEXT)
  return a and struct.pack(UUID_BYTES, tonumber(a, 16), tonumber(b, 16), tonumber(c, 16), tonumber(d, 16), tonumber(e, 16))
end

local function toUuid(bytes)
  return format('%08x-%04x-%04x-%04x-%012x', struct.unpack(UUID_BYTES, bytes))
end

local function isHex(text)
  return #text % 2 == 0 and not find(text, '%X') and not numbers.isInteger(text)
end

-- A stored field of 16 bytes is always a UUID, which spares those a tag. Others are padded past 16.
local function tagField(tag, body)
  return #body == 15 and char(tag + 1) .. body .. ' ' or char(tag) .. body
end

local function fieldBody(stored)
  return sub(stored, 2, byte(stored) % 2 == 1 and -2 or -1)
end

local function storedField(field)
  local size = #field
  local uuid = size == 36 and fromUuid(field)
  if uuid and lower(field) == field then return uuid end
  if size >= 16 and isHex(field) and lower(field) == field then return tagField(FIELD_HEX, fromHex(field)) end
  if size == 16 or byte(field) >= FIELD_RAW then return tagField(FIELD_RAW, field) end
  return field
end

-- A move looks for one field, removes it and leaves a stub for it, so the last result is kept.
local lastField, lastStored

function coding.encodeField(field)
  if #field < 16 and (byte(field) or 0) < FIELD_RAW then return field end
  if field ~= lastField then lastStored, lastField = storedField(field), field end
  return lastStored
end

function coding.decodeField(stored)
  if #stored == 16 then return toUuid(stored) end
  local tag = byte(stored) or 0
  if tag < FIELD_RAW then return stored end
  return tag < FIELD_HEX and fieldBody(stored) or toHex(fieldBody(stored))
end

-- The field under which a long value's later chunk is kept.
function coding.chunkField(stored, number)
  return tagField(FIELD_CHUNK, char(number) .. stored)
end

-- The stored field that a chunk's field belongs to, or nil for an entry's own field.
function coding.chunkOwner(stored)
  if #stored ~= 16 and (byte(stored) or 0) >= FIELD_CHUNK then return sub(fieldBody(stored), 2) end
end

-- A map from each code, or escape and byte, to the text that it stands for. A script keeps no cache and needs few
-- of the symbols, so each is cut out when it is first used.
local function symbolsIn(bytes)
  local starts, at = {}, 1
  for code = 0, 254 do
    if at > #bytes then break end
    starts[code], at = at, at + byte(bytes, at) + 1
  end
  return setmetatable({}, { __index = function(known, code)
    known[code] = #code == 2 and sub(code, 2) or struct.unpack('Bc0', bytes, starts[byte(code)])
    return known[code]
  end })
end

-- Whether a stored table holds a coding, and not symbols.
function coding.isTrained(bytes)
  return byte(bytes) == 0
end

-- By a table's id, a function that decodes a stored value. The id is a digest, so a cached one is never the wrong one.
local decoders, cachedBytes = {}, 0
local MAX_CACHED_BYTES, LEAST_DECODER_BYTES = 2 ^ 21, 2 ^ 14

local function decoderOf(store, slot)
  local id = store.state.tables[slot]
  if decoders[id] then return decoders[id] end
  local bytes = manifests.read(store, 'table' .. slot, id)
  local opened = coding.isTrained(bytes) and codec.open(sub(bytes, 2))
  local symbols = not opened and symbolsIn(bytes)
  if cachedBytes >= MAX_CACHED_BYTES then decoders, cachedBytes = {}, 0 end
  cachedBytes = cachedBytes + math.max(#bytes, LEAST_DECODER_BYTES)
  decoders[id] = opened and function(stored) return codec.decode(opened, stored, 2)[1] end
    or function(stored) return (gsub(sub(stored, 2), '\255?.', symbols)) end
  return decoders[id]
end

-- The slot of the symbol table that a stored value needs, if any.
function coding.tableSlot(stored)
  local tag = byte(stored) or 0
  if tag >= FIRST_TABLE and tag ~= RECORD then return tag - FIRST_TABLE + 1 end
end

-- Returns the string, or for a record a table that storage.records reads.
function coding.decodeValue(store, stored)
  local tag = byte(stored)
  if not tag or tag < RAW then return stored end
  if tag == RECORD then return { store = store, stored = stored } end
  if tag >= FIRST_TABLE then return decoderOf(store, tag - FIRST_TABLE + 1)(stored) end
  local body = sub(stored, 2)
  if tag == RAW then return body end
  local text = (tag == UUID or tag == UPPER_UUID) and toUuid(body) or toHex(body)
  return tag >= UPPER_UUID and string.upper(text) or text
end

-- Lets a value that was just read be written back, under another key or expiry, still coded.
function coding.keepCode(store, value, stored)
  local slot = coding.tableSlot(stored)
  if slot then
    local id = store.state.tables[slot]
    coding.offered[id] = coding.offered[id] or {}
    coding.offered[id][value] = sub(stored, 2)
  end
end

local function bareForm(value)
  if (byte(value) or 0) >= coding.FIRST_TAG then return char(RAW) .. value end
  if #value < 8 or #value % 2 == 1 then return value end
  local uuid = #value == 36 and fromUuid(value)
  local tag = uuid and UUID or isHex(value) and HEX
  tag = tag and (lower(value) == value and tag or string.upper(value) == value and tag + 2)
  return tag and char(tag) .. (uuid or fromHex(value)) or value
end

-- Returns the shortest stored form of a value. With `isAsIs` the proxy has found that it needs no tag, so that only a
-- symbol table could shorten it.
function coding.encodeValue(store, value, isAsIs)
  if type(value) == 'table' then return value.stored end
  local best = isAsIs and value or bareForm(value)
  local slot = store.state.tableSlot
  if not slot then return best end
  if not store.tableNoted and coding.onTableUse then
    store.tableNoted = true
    coding.onTableUse(store)
  end
  local codes = coding.offered[store.state.tables[slot]]
  local coded = codes and codes[value]
  -- A listpack already keeps an integer in binary.
  if coded and #coded + 1 < #best and not numbers.isInteger(value) then return char(FIRST_TABLE + slot - 1) .. coded end
  return best
end

-- An expiring value starts with five bytes: twice its expiry since the store's epoch, plus one if
-- an integer follows in binary. They stay clear of the tags, which allows about 16 years.
local LATEST_EXPIRY = 123 * 2 ^ 32

function coding.encodeExpiring(store, value, expiresAt)
  local offset = expiresAt - store.state.epoch
  if offset < 0 or offset >= LATEST_EXPIRY then return nil end
  local number = type(value) == 'string' and #value <= 14 and numbers.integer(value)
  if not number or number < 0 then return struct.pack('>I5', offset * 2) .. coding.encodeValue(store, value) end
  local width = 1
  while number >= 256 ^ width do width = width + 1 end
  return struct.pack('>I5I' .. width, offset * 2 + 1, number)
end

-- A stored value that expires, with another expiry. Nil if that is out of range, or if the value has expired by `now`.
function coding.withExpiry(store, stored, expiresAt, now)
  local epoch, stamp = store.state.epoch, struct.unpack('>I5', stored)
  local offset, isInteger = expiresAt - epoch, stamp % 2
  if offset < 0 or offset >= LATEST_EXPIRY or epoch + (stamp - isInteger) / 2 < now then return nil end
  return struct.pack('>I5', offset * 2 + isInteger) .. sub(stored, 6)
end

-- Returns the expiry, and the value in the form that coding.decodeValue takes. A caller that only looks at
-- how a value starts passes the `most` bytes that it needs, which spares a copy of the rest.
function coding.splitExpiring(store, stored, most)
  local stamp = struct.unpack('>I5', stored)
  if stamp % 2 == 0 then return store.state.epoch + stamp / 2, sub(stored, 6, most and 5 + most) end
  return store.state.epoch + (stamp - 1) / 2, format('%d', (struct.unpack('>I' .. #stored - 5, stored, 6)))
end

return coding
