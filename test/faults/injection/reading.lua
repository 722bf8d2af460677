-- What clients would read of database 0, and what Redis holds for it.
local bitmaps = require('storage.bitmaps')
local collections = require('storage.collections')
local context = require('context')
local directory = require('storage.directory')
local keys = require('storage.keys')
local kinds = require('storage.segment_kinds')
local listings = require('commands.listings')
local members = require('commands.members')
local names = require('storage.names')
local namespaces = require('namespaces')
local records = require('storage.records')
local scores = require('storage.scores')
local segments = require('storage.segments')
local stores = require('storage.stores')
local walk = require('storage.walk')

local call = redis.call
local reading = {}

-- By key: { expiry, DUMP }.
function reading.snapshot()
  local snapshot = {}
  for _, key in ipairs(call('KEYS', '*')) do snapshot[key] = { math.max(call('PEXPIRETIME', key), 0), call('DUMP', key) } end
  return snapshot
end

function reading.restore(snapshot)
  for key, now in pairs(reading.snapshot()) do
    if not snapshot[key] or snapshot[key][1] ~= now[1] or snapshot[key][2] ~= now[2] then call('DEL', key) end
  end
  for key, saved in pairs(snapshot) do
    if call('EXISTS', key) == 0 then call('RESTORE', key, string.format('%d', saved[1]), saved[2], 'ABSTTL') end
  end
end

-- The same text for tables with the same contents.
function reading.textOf(value)
  if type(value) ~= 'table' then return tostring(value) end
  local lines = {}
  for name, item in pairs(value) do lines[#lines + 1] = redis.sha1hex(name) .. reading.textOf(item) end
  table.sort(lines)
  return redis.sha1hex(table.concat(lines))
end

-- A sum that does not depend on the order of the entries, and changes if one comes twice.
local function sumOf(kind, items)
  if kind == 'string' or kind == 'list' then return redis.sha1hex(cmsgpack.pack(items)) end
  local sum, step = 0, kind == 'set' and 1 or 2
  for at = 1, #items, step do
    sum = sum + tonumber(string.sub(redis.sha1hex(items[at] .. '=' .. items[at + step - 1]), 1, 8), 16)
  end
  return #items .. ':' .. sum
end

local PLAIN = { hash = { 'HGETALL' }, set = { 'SMEMBERS' }, list = { 'LRANGE', 0, -1 }, zset = { 'ZRANGE', 0, -1, 'WITHSCORES' } }

-- Each member of a sorted set must also be found through the index, and by its score.
local function itemsOfSegments(store)
  local items, width = {}, store.state.kind == 'zset' and 2 or 1
  while #items < store.state.count * width do
    -- All of a segment is read, so that an entry shows which the directory has not counted.
    local segment = directory.at(store, #items / width)
    local isPlain = segments.isPlain(store, segment.id)
    local own = isPlain and kinds[store.state.kind].read(segment.key, 0, -1) or segments.decoded(store, segment.id)
    assert(#own == segment.count * width, 'the count of a segment is wrong')
    for _, item in ipairs(own) do items[#items + 1] = item end
  end
  for at = 1, width == 2 and #items or 0, 2 do assert(scores.rankOf(store, items[at]) == (at - 1) / 2, 'a member is lost') end
  return items
end

-- A big key is read both ways, as a list and by its fields, which must agree with each other and with its size.
local function itemsOfBig(store)
  local kind = store.state.kind
  if kind == 'bitmap' then return { bitmaps.read(store, 0, store.state.length - 1) } end
  if kind == 'list' or kind == 'zset' then return itemsOfSegments(store) end
  local items, step = listings.all(store, true, kind == 'hash'), kind == 'hash' and 2 or 1
  assert(collections.size(store) * step == #items, 'its size is wrong')
  for at = 1, #items, step do assert(members.get(store, items[at]) == (step == 2 and items[at + 1] or ''), 'a field is lost') end
  return items
end

local function describe(key)
  local form, found, expiresAt = keys.locate(key, namespaces.of(key))
  local kind = keys.typeOf(form, found)
  local items = form == 'packed' and records.itemsOf(found) or form == 'head' and itemsOfBig(found)
    or kind == 'string' and { call('GET', key) } or PLAIN[kind] and call(PLAIN[kind][1], key, unpack(PLAIN[kind], 2)) or {}
  if form ~= 'packed' then expiresAt = call('PEXPIRETIME', key) end
  return string.format('%s %s %d', kind, sumOf(kind, items), expiresAt or -1)
end

-- Whether the library has cached a state that is not the one in Redis.
local function hasStaleCache()
  local manifests, cached = {}, {}
  for key, store in pairs(context.stores) do manifests[#manifests + 1] = store and key or nil end
  local function statesNow()
    context.reset()
    for index, key in ipairs(manifests) do
      local place = names.placeOf(key)
      cached[index] = (stores.ofGeneration(string.sub(key, #place + 1), place) or {}).state or false
    end
    return reading.textOf(cached)
  end
  local before = statesNow()
  stores.forget()
  return before ~= statesNow()
end

-- By key: its type, value and expiry. On a Cluster, a namespace's prefix must have a hash tag.
-- Call it right after a call of the engine.
function reading.logical()
  local found = { ['the cache'] = hasStaleCache() and 'stale' or nil }
  local listed = call('KEYS', '*')
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, names.placeOf(namespace.prefix))
    if store then walk.all(store, false, function(field) listed[#listed + 1] = namespace.prefix .. field end) end
  end
  for _, key in ipairs(listed) do
    if not names.isPhysical(key) then
      local isRead, text = pcall(describe, key)
      found[key] = found[key] and 'in two places' or isRead and text or 'unreadable: ' .. tostring(text.err or text)
    end
  end
  return found
end

return reading
