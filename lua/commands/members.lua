-- What the hash and set commands share. A set's members are fields with an empty value.
local collections = require('storage.collections')
local context = require('context')
local cursors = require('commands.cursors')
local entries = require('storage.entries')
local keys = require('storage.keys')
local names = require('storage.names')
local stores = require('storage.stores')
local walk = require('storage.walk')

local call, native = redis.call, context.native
local members = {}

local MOST_PICKS = 2 ^ 24

local WORDS = {
  hash = { add = 'HSET', remove = 'HDEL', size = 'HLEN', all = 'HGETALL', random = 'HRANDFIELD', scan = 'HSCAN' },
  set = { add = 'SADD', remove = 'SREM', size = 'SCARD', all = 'SMEMBERS', random = 'SRANDMEMBER', scan = 'SSCAN' },
}

-- Lets Redis run the command on another key.
function members.runOn(key, argv)
  local own = argv[2]
  argv[2] = key
  local reply = native(argv)
  argv[2] = own
  return reply
end

-- Makes a command of `run(store, argv, hash)`, which serves a packed collection of the kind. For the
-- other forms Redis gives the answer or the error. `role` is 'read', 'write', or 'add' if it may grow.
function members.command(kind, role, run)
  local size = WORDS[kind].size
  return function(argv, namespace, hash)
    local key = argv[2]
    local form, found, expiresAt = 'head', context.heads[key], nil
    if not found then form, found, expiresAt = keys.locate(key, namespace, nil, role ~= 'read') end
    if form == 'head' and found.state.kind == kind then
      local reply, changed = run(found, argv, hash)
      if changed then collections.written(found) end
      return reply
    elseif form == 'packed' then
      if role ~= 'read' then return keys.runPlain(argv, namespace, nil, form, found, expiresAt) end
      local reply = native(argv)
      return context.isError(reply) and reply or context.WRONGTYPE
    elseif role ~= 'add' or form ~= 'none' and found ~= kind then
      return native(argv)
    end
    local reply = native(argv)
    if reply ~= 0 or argv[1] == 'HINCRBY' then
      local after = form == 'none' and #argv <= collections.leastSize() and 0 or call(size, key)
      if after > collections.leastSize() then
        local added = argv[1] == WORDS[kind].add and type(reply) == 'number' and reply or math.floor((#argv - 2) / 2)
        collections.grown(key, kind, namespace, after - added, after)
      end
    end
    return reply
  end
end

-- The value of a field of the remainder, or false.
function members.getPlain(store, field)
  if store.state.kind == 'set' then return call('SISMEMBER', store.remainder, field) == 1 and '' end
  return call('HGET', store.remainder, field)
end

-- The value of a field, or false.
function members.get(store, field, hash)
  return entries.get(store, field, hash) or collections.hasRemainder(store) and members.getPlain(store, field)
end

-- Returns 1 for a new field and 0 for one that was there. A field in the remainder stays in it.
-- `writer` is from entries.writer, for a caller that has one.
function members.put(store, field, hash, value, writer)
  local isSet, existed = store.state.kind == 'set', false
  if not collections.hasRemainder(store) or call(isSet and 'SISMEMBER' or 'HEXISTS', store.remainder, field) == 0 then
    local packed
    if writer then
      packed, existed = writer(field, hash, value)
    else
      packed, existed = entries.put(store, field, hash, value)
    end
    if packed then return existed and 0 or 1 end
  end
  store.hasRemainder = true
  local added = isSet and call('SADD', store.remainder, field) or call('HSET', store.remainder, field, value)
  return existed and 0 or added
end

function members.remove(store, field, hash)
  if entries.remove(store, field, hash) then return 1 end
  return collections.hasRemainder(store) and call(WORDS[store.state.kind].remove, store.remainder, field) or 0
end

-- HDEL and SREM.
function members.removeAll(store, argv, hash)
  local removed = 0
  for index = 3, #argv do removed = removed + members.remove(store, argv[index], index == 3 and hash or nil) end
  return removed, removed > 0
end

-- The fields, the values, or both in turn.
function members.all(store, withFields, withValues)
  local items, count = {}, 0
  local function add(field, value)
    if withFields then count = count + 1; items[count] = field end
    if withValues then count = count + 1; items[count] = value end
  end
  walk.all(store, withValues, add)
  local plain = call(WORDS[store.state.kind].all, store.remainder)
  for at = 1, #plain, store.state.kind == 'set' and 1 or 2 do add(plain[at], plain[at + 1]) end
  return items
end

-- Picks without reading the whole collection. Nil if too many tries fail, as when most pages are empty.
local function sample(store, size, count)
  local picks, taken, wanted, packed = {}, {}, math.abs(count), stores.count(store)
  for _ = 1, 200 + 20 * wanted do
    if #picks == wanted then return picks end
    local fields = math.random() * size < packed and walk.randomFields(store)
      or { call(WORDS[store.state.kind].random, store.remainder) or nil }
    local field = fields[1] and fields[math.random(#fields)]
    if field and (count < 0 or not taken[field]) then picks[#picks + 1], taken[field] = field, true end
  end
end

-- Random fields: `count` distinct ones, or minus `count` that may repeat.
function members.pick(store, count)
  if count < -MOST_PICKS then context.refuse('too many random picks; the most is ' .. MOST_PICKS) end
  local size = collections.size(store)
  local sampled = math.abs(count) * 8 <= size and sample(store, size, count)
  if sampled then return sampled end
  local all, picks = members.all(store, true), {}
  for index = 1, count < 0 and #all > 0 and -count or math.min(count, #all) do
    local chosen = math.random(count < 0 and 1 or index, #all)
    picks[index] = all[chosen]
    if count > 0 then all[chosen] = all[index] end
  end
  return picks
end

-- HRANDFIELD, SRANDMEMBER and SPOP: the picks, or nil and Redis's error for bad arguments.
function members.pickFor(store, argv)
  local verdict = argv[3] and members.runOn(names.scratch(store.place), argv)
  if context.isError(verdict) then return nil, verdict end
  return members.pick(store, tonumber(argv[3] or 1))
end

-- HSCAN and SSCAN. A plain collection gets the same kind of cursor, since it may be packed between steps.
function members.scan(kind)
  local function malformed(store, argv)
    argv[1] = 'HSCAN'
    local verdict = members.runOn(store.key, argv)
    return context.isError(verdict) and not string.find(verdict.err, 'NOVALUES') and verdict or context.SYNTAX
  end
  local otherwise = members.command(kind, 'read', malformed)
  return function(argv, namespace)
    local request = cursors.parse(argv, 3)
    local form, found = keys.locate(argv[2], namespace)
    if not request or keys.typeOf(form, found) ~= kind then return otherwise(argv, namespace) end
    local store, items = form == 'head' and found, {}
    local withValues = kind == 'hash' and not request.noValues
    local function add(field, value)
      items[#items + 1] = field
      if withValues then items[#items + 1] = value end
    end
    local sources, stamp = { { store = store, prefix = '' } }, store and store.state.moves or 0
    local cursor = cursors.step(request, sources, stamp, withValues, add, function(...)
      local reply = call(WORDS[kind].scan, store and store.remainder or argv[2], ...)
      for at = 1, #reply[2], kind == 'set' and 1 or 2 do add(reply[2][at], reply[2][at + 1]) end
      return reply[1]
    end)
    return { cursor, items }
  end
end

return members
