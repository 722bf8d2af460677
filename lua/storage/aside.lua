-- Packed values that no client can reach, and that none has deleted. Mostly a client that bypassed the proxy has made
-- a plain key of the same name. Each is kept whole and decoded in one hash of its place, until the operator has chosen.
local clock = require('common.clock')
local names = require('storage.names')
local numbers = require('common.numbers')
local records = require('storage.records')

local call = redis.call
local aside = {}

-- A key can be shadowed more than once, so its field starts with a digest of the value.
local ID_DIGITS = 10

-- The items of a value in one order, whatever order Redis or a coding gave them in.
local function canonical(kind, items)
  if kind == 'string' or kind == 'list' then return cmsgpack.pack(items) end
  local entries, step = {}, kind == 'set' and 1 or 2
  for at = 1, #items, step do entries[#entries + 1] = cmsgpack.pack(items[at], items[at + step - 1]) end
  table.sort(entries)
  return table.concat(entries)
end

-- A move that failed half way leaves the same value in both forms. Then nothing is hidden.
local function isAlsoPlain(key, kind, items)
  local plain = call('TYPE', key).ok == kind and records.read(key, kind)
  return plain and canonical(kind, kind == 'string' and { plain } or plain) == canonical(kind, items)
end

local function idOf(kind, items)
  return string.sub(redis.sha1hex(kind .. cmsgpack.pack(items)), 1, ID_DIGITS)
end

-- Call with a value from a store before its entry is removed or overwritten.
function aside.keep(key, value, expiresAt)
  local kind, items = records.typeOf(value), records.itemsOf(value)
  if isAlsoPlain(key, kind, items) then return end
  local hash = names.aside(names.placeOf(key))
  local id, deadline = idOf(kind, items), call('PEXPIRETIME', hash)
  call('HSET', hash, id .. key, cmsgpack.pack({ type = kind, items = items, expiresAt = expiresAt, at = clock.now() }))
  -- The hash lasts as long as the longest-lived of its values would have.
  if not expiresAt then
    call('PERSIST', hash)
  elseif deadline ~= -1 and deadline < expiresAt then
    call('PEXPIREAT', hash, numbers.decimal(expiresAt))
  end
end

-- A value from a store, as aside.get would give it once it is set aside.
function aside.describe(value, expiresAt)
  local kind, items = records.typeOf(value), records.itemsOf(value)
  return { id = idOf(kind, items), type = kind, items = items, expiresAt = expiresAt }
end

local function decode(field, stored)
  local value = cmsgpack.unpack(stored)
  value.id = string.sub(field, 1, ID_DIGITS)
  return value
end

-- One of a key's values, as { id, type, items, expiresAt, at }, or false.
function aside.get(key, id)
  local stored = #id == ID_DIGITS and call('HGET', names.aside(names.placeOf(key)), id .. key)
  return stored and decode(id, stored)
end

-- One step of a search for a key's values. `match` is the key as a glob pattern. Returns them, and the next cursor.
function aside.scan(key, match, cursor)
  local pattern, values = string.rep('?', ID_DIGITS) .. match, {}
  local page = call('HSCAN', names.aside(names.placeOf(key)), cursor, 'MATCH', pattern, 'COUNT', 1000)
  for at = 1, #page[2], 2 do values[#values + 1] = decode(page[2][at], page[2][at + 1]) end
  return values, page[1]
end

function aside.count(place)
  return call('HLEN', names.aside(place))
end

-- Up to `most` of the keys whose values a place has set aside.
function aside.keysIn(place, most)
  local found = call('HRANDFIELD', names.aside(place), most)
  for index, field in ipairs(found) do found[index] = string.sub(field, ID_DIGITS + 1) end
  return found
end

return aside
