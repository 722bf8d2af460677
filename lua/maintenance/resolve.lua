-- For `shardlet resolve`, by which the operator sees the values of a key that a direct client has written, and keeps one.
local aside = require('storage.aside')
local garbage = require('storage.garbage')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local records = require('storage.records')

local call = redis.call
local resolve = {}

-- The packed value that a plain key hides and that has not been set aside yet, or nil.
local function shadowed(key, namespace)
  if call('EXISTS', key) == 0 then return nil end
  local value, expiresAt = keys.getHidden(key, namespace)
  return value and aside.describe(value, expiresAt)
end

-- What clients see. A value that is too large for a record has no items.
local function current(key, namespace)
  local form, found, expiresAt = keys.locate(key, namespace)
  if form == 'packed' then return { type = records.typeOf(found), items = records.itemsOf(found), expiresAt = expiresAt } end
  local kind, deadline = keys.typeOf(form, found), call('PEXPIRETIME', key)
  local items = form == 'plain' and records.read(key, kind) or nil
  return { type = kind, items = type(items) == 'string' and { items } or items, expiresAt = deadline > 0 and deadline or nil }
end

-- { key, match, cursor }: one step of the search for a key's hidden values. `match` is the key as a glob pattern.
function resolve.show(request)
  local key, namespace = request.key, namespaces.of(request.key)
  names.checkStable(names.placeOf(key))
  local hidden, cursor = aside.scan(key, request.match, request.cursor)
  if cursor ~= '0' then return { hidden = hidden, cursor = cursor } end
  hidden[#hidden + 1] = shadowed(key, namespace)
  return { hidden = hidden, cursor = cursor, current = current(key, namespace) }
end

-- { key, keep, seen }: gives the key the hidden value with the id `keep`, if that is set, and deletes the hidden values
-- whose ids are in `seen`. Nothing changes if the value to keep has gone.
function resolve.keep(request)
  local key, namespace = request.key, namespaces.of(request.key)
  names.checkStable(names.placeOf(key))
  local packed = shadowed(key, namespace)
  local kept = request.keep and (packed and packed.id == request.keep and packed or aside.get(key, request.keep))
  if request.keep and not kept then return { isGone = true } end
  if packed then keys.setAsideHidden(key, namespace) end
  if kept then keys.replace(key, namespace, kept.type, kept.items, kept.expiresAt) end
  for _, id in ipairs(request.seen) do garbage.deleteAside(key, id) end
end

return resolve
