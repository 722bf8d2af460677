-- Packed values that no client can reach, and that none has deleted. Mostly a client that bypassed the proxy has made
-- a plain key of the same name. Each is kept whole and decoded in one hash of its place, until the operator drops it.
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

-- Call with a value from a store before its entry is removed or overwritten.
function aside.keep(key, value, expiresAt)
  local kind, items = records.typeOf(value), records.itemsOf(value)
  if isAlsoPlain(key, kind, items) then return end
  local hash = names.aside(names.placeOf(key))
  local id, deadline = string.sub(redis.sha1hex(kind .. cmsgpack.pack(items)), 1, ID_DIGITS), call('PEXPIRETIME', hash)
  call('HSET', hash, id .. key, cmsgpack.pack({ type = kind, items = items, expiresAt = expiresAt, at = clock.now() }))
  -- The hash lasts as long as the longest-lived of its values would have.
  if not expiresAt then
    call('PERSIST', hash)
  elseif deadline ~= -1 and deadline < expiresAt then
    call('PEXPIREAT', hash, numbers.decimal(expiresAt))
  end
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
