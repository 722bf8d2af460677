-- Serves any read without writing: returns what the command's keys hold, and the proxy works out the reply.
-- Words: VALUES, JSON of { keys, types, wants, hasOnlyNames, checksTypeFirst, checksValueFirst, hasHandler },
-- and then the command's own.
-- src/rewrite/values.ts sends these and reads the result, which is one of:
--   an error                     Redis's own, for the command's words or for the type of a key.
--   { reply }                    The command's reply, where no key is a record and Lua could run it.
--   { rdbVersion, value, ... }   A value for each key. The version is 0 except for DUMP. With `checksValueFirst`,
--                                Redis's error comes in its place.
-- A value is false for a missing key, the number of an earlier key of the same name, a string of commands.replies
-- for a record, or { type, size, items, deadlines }. A paged bitmap is { 'bitmap', length, { offset, bytes, ... } }.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local collections = require('storage.collections')
local commands = require('commands.table')
local cutting = require('storage.cutting')
local errors = require('common.errors')
local impatience = require('commands.impatience')
local keys = require('storage.keys')
local listings = require('commands.listings')
local members = require('commands.members')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local records = require('storage.records')
local replies = require('commands.replies')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call
-- `onRecord(key, namespace)` is told of each record that is read, so that its idle time starts again.
-- `admitRecord` is as entry.partial_reads has it. A client's script sets neither.
local values = { onRecord = nil }

-- A smaller set is sent whole, which is quicker than finding out which of its members matter.
local MAX_WHOLE_SIZE = 512

-- Only a restart can change it, and that loads the library anew.
local rdbVersion

-- A key of Shardlet's own that exists, is in the same slot as a packed operand, and is a hash.
local function manifestOf(operand)
  return operand.form == 'head' and operand.found.key
    or stores.ofStrings(operand.namespace, names.placeOf(operand.key)).key
end

local function isPacked(operand)
  return operand.form == 'head' or operand.form == 'packed'
end

-- Runs the command on stand-ins: a missing key for each of the right type, and one of a wrong type for the others.
-- So Redis itself finds what is wrong with it, in its own words and order, and at no cost in the size of the keys.
local function rehearse(argv, request, operands)
  local words = { unpack(argv) }
  for number, operand in ipairs(operands) do
    local standIn = operand.key
    if request.types[operand.type] or operand.form == 'none' then
      standIn = names.scratch(names.placeOf(operand.key))
    elseif isPacked(operand) and not request.types.hash then
      standIn = manifestOf(operand)
    elseif operand.form == 'packed' and request.checksTypeFirst then
      -- No key is sure to exist that is not a hash.
      return errors.WRONGTYPE
    end
    words[request.keys[number]] = standIn
  end
  return redis.pcall(unpack(words))
end

local function sizeOf(operand)
  if operand.form == 'head' then return collections.size(operand.found) end
  if operand.form == 'plain' then return call(operand.type == 'set' and 'SCARD' or 'ZCARD', operand.key) end
  return operand.form == 'packed' and #records.itemsOf(operand.found) / (operand.type == 'zset' and 2 or 1) or 0
end

-- All the items of a collection, as src/format/items.ts describes them.
local function itemsOf(operand)
  if operand.form == 'none' then return {} end
  if operand.form == 'packed' then return records.itemsOf(operand.found) end
  if operand.form == 'head' and segmentKeys.isSegmented(operand.found) then
    impatience.checkWhole(operand.found)
    return segments.range(operand.found, 0, math.huge)
  end
  if operand.form == 'head' then return listings.all(operand.found, true, operand.type == 'hash') end
  if operand.type == 'zset' then return call('ZRANGE', operand.key, '0', '-1', 'WITHSCORES') end
  return call('SMEMBERS', operand.key)
end

-- The items of a large set or sorted set whose members `base` has too.
local function itemsAmong(operand, base)
  base.items = base.items or itemsOf(base)
  local items, isSorted = {}, operand.type == 'zset'
  for at = 1, #base.items, base.type == 'zset' and 2 or 1 do
    local member = base.items[at]
    local found
    if operand.form == 'head' and isSorted then
      found = commands.handlers.ZSCORE({ 'ZSCORE', operand.key, member }, operand.namespace)
    elseif operand.form == 'head' then
      found = members.get(operand.found, member)
    else
      found = call(isSorted and 'ZSCORE' or 'SISMEMBER', operand.key, member)
    end
    if found and found ~= 0 then
      items[#items + 1] = member
      if isSorted then items[#items + 1] = found end
    end
  end
  return items
end

-- The operand outside which no member can affect the reply, or nil. With it, a small record can be intersected with
-- a set of millions as cheaply as Redis would do it.
local function baseOf(request, operands)
  if request.wants == 'difference' then return operands[1] end
  if request.wants ~= 'intersection' then return nil end
  local base, least = nil, math.huge
  for _, operand in ipairs(operands) do
    local size = sizeOf(operand)
    if size < least then base, least = operand, size end
  end
  return base
end

-- Fields that expire are all in the remainder. Returns those and their deadlines, in turn.
local function deadlinesOf(store)
  local deadlines = {}
  for _, field in ipairs(upstream.settings.fieldExpiry and call('HKEYS', store.remainder) or {}) do
    local deadline = call('HPEXPIRETIME', store.remainder, 'FIELDS', 1, field)[1]
    if deadline > 0 then deadlines[#deadlines + 1], deadlines[#deadlines + 2] = field, numbers.decimal(deadline) end
  end
  return deadlines
end

local function stringOf(operand, request)
  local store = operand.form == 'head' and operand.found
  -- A long string that is no HyperLogLog gives the same error as its first bytes do.
  local start = request.wants == 'hyperloglog' and (store and bitmaps.read(store, 0, 3) or call('GETRANGE', operand.key, 0, 3))
  if start and start ~= 'HYLL' then return { 'string', 1, { start } } end
  if not store then return { 'string', 1, { call('GET', operand.key) } } end
  local pieces = {}
  for _, run in ipairs(bitmaps.runs(store, 0, store.state.length - 1)) do
    pieces[#pieces + 1] = numbers.decimal(run.start)
    pieces[#pieces + 1] = call('GETRANGE', run.key, 0, numbers.decimal(run.finish - run.start))
  end
  return { 'bitmap', store.state.length, pieces }
end

local function recordOf(operand, request)
  local reply = replies.ofPacked(operand.found)
  if values.admitRecord and request.wants ~= 'dump' then reply = values.admitRecord(reply) end
  if errors.isError(reply) then error(reply) end
  return reply
end

local function valueOf(operand, request, findBase)
  if operand.form == 'none' then return false end
  if not request.types[operand.type] then return { operand.type, 0, {} } end
  if operand.form == 'packed' then return recordOf(operand, request) end
  if operand.type == 'string' then return stringOf(operand, request) end
  local size = sizeOf(operand)
  local base = size > MAX_WHOLE_SIZE and findBase()
  local items = base and base ~= operand and itemsAmong(operand, base) or itemsOf(operand)
  return { operand.type, size, items, operand.type == 'hash' and deadlinesOf(operand.found) or nil }
end

local function valuesOf(request, operands)
  local result, numberOf, hasWrongType, base = { 0 }, {}, false, nil
  for _, operand in ipairs(operands) do
    hasWrongType = hasWrongType or operand.form ~= 'none' and not request.types[operand.type]
  end
  local function findBase()
    base = base or not hasWrongType and baseOf(request, operands)
    return base
  end
  for number, operand in ipairs(operands) do
    result[number + 1] = numberOf[operand.key] or valueOf(operand, request, findBase)
    numberOf[operand.key] = numberOf[operand.key] or number
  end
  if request.wants == 'dump' then
    rdbVersion = rdbVersion or struct.unpack('<I2', string.sub(call('DUMP', manifestOf(operands[1])), -10))
    result[1] = rdbVersion
  end
  return result
end

local function answer(argv, request)
  local operands, forms = {}, {}
  for number, at in ipairs(request.keys) do
    local key, namespace = argv[at], namespaces.of(argv[at])
    local form, found = keys.locate(key, namespace)
    operands[number] = { key = key, namespace = namespace, form = form, found = found, type = keys.typeOf(form, found) }
    forms[form] = true
    -- A key that keeps getting such reads stays plain.
    if form == 'plain' and impatience.mayGiveUp() and cutting.suits(key, found) then collections.keepPlain(key) end
    if form == 'packed' and values.onRecord then values.onRecord(key, namespace) end
  end
  -- Lua cannot pass on thousands of keys, and Redis takes PFCOUNT for a write, since it may store the count.
  local mayRun = not forms.packed and #operands <= calls.PART and request.wants ~= 'hyperloglog'
  if mayRun and (request.hasHandler or not forms.head) then
    local run = request.hasHandler and commands.handlers[argv[1]] or calls.native
    local reply = run(argv, operands[1] and operands[1].namespace)
    return errors.isError(reply) and reply or { reply or false }
  end
  local verdict = not request.hasOnlyNames and rehearse(argv, request, operands)
  if errors.isError(verdict) and not request.checksValueFirst then return verdict end
  local result = valuesOf(request, operands)
  if errors.isError(verdict) then result[1] = verdict end
  return result
end

function values.VALUES(words)
  local argv = {}
  for at = 3, #words do argv[at - 2] = words[at] end
  return impatience.run(answer, argv, cjson.decode(words[2]))
end

return values
