-- Going through a hash or a set: whole, at random, or by a cursor.
local calls = require('common.calls')
local collections = require('storage.collections')
local context = require('context')
local cursors = require('commands.cursors')
local errors = require('common.errors')
local keys = require('storage.keys')
local members = require('commands.members')
local names = require('storage.names')
local remainders = require('storage.remainders')
local stores = require('storage.stores')
local walk = require('storage.walk')

local call, WORDS = redis.call, members.WORDS
local listings = {}

local MAX_PICKS = 2 ^ 24
local MAX_JOINED_BYTES = 16384

local function each(store, withValues, visit)
  walk.all(store, withValues, visit)
  local plain = call(WORDS[store.state.kind].all, store.remainder)
  if not plain[1] then remainders.checkEmpty(store) end
  for at = 1, #plain, store.state.kind == 'set' and 1 or 2 do visit(plain[at], plain[at + 1]) end
end

-- The fields, the values, or both in turn.
function listings.all(store, withFields, withValues)
  local items, count = {}, 0
  each(store, withValues, function(field, value)
    if withFields then count = count + 1; items[count] = field end
    if withValues then count = count + 1; items[count] = value end
  end)
  return items
end

-- The same as a reply. Lua slows down with many live strings, so a proxy gets their number and then runs
-- of them that are already in RESP, each less its last line end.
function listings.reply(store, withFields, withValues)
  if context.answersScript then return listings.all(store, withFields, withValues) end
  local reply, lines, count, bytes = { 0 }, {}, 0, 0
  local sizeLines = setmetatable({}, { __index = function(known, size)
    known[size] = '$' .. size
    return known[size]
  end })
  local function join()
    reply[1], reply[#reply + 1] = reply[1] + count / 2, table.concat(lines, '\r\n', 1, count)
    count, bytes = 0, 0
  end
  each(store, withValues, function(field, value)
    if withFields then lines[count + 1], lines[count + 2], count = sizeLines[#field], field, count + 2 end
    if withValues then lines[count + 1], lines[count + 2], count = sizeLines[#value], value, count + 2 end
    bytes = bytes + #field + (withValues and #value or 0) + 8
    if bytes >= MAX_JOINED_BYTES then join() end
  end)
  if count > 0 then join() end
  return reply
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
local function pick(store, count)
  if count < -MAX_PICKS then errors.refuse('too many random picks; the most is ' .. MAX_PICKS) end
  local size = collections.size(store)
  local sampled = math.abs(count) * 8 <= size and sample(store, size, count)
  if sampled then return sampled end
  local all, picks = listings.all(store, true), {}
  for index = 1, count < 0 and #all > 0 and -count or math.min(count, #all) do
    local chosen = math.random(count < 0 and 1 or index, #all)
    picks[index] = all[chosen]
    if count > 0 then all[chosen] = all[index] end
  end
  return picks
end

function listings.anyField(store)
  return pick(store, 1)[1]
end

-- HRANDFIELD, SRANDMEMBER and SPOP: the picks, or nil and Redis's error for bad arguments.
function listings.pickFor(store, argv)
  local verdict = argv[3] and members.runOn(names.scratch(store.place), argv)
  if errors.isError(verdict) then return nil, verdict end
  return pick(store, tonumber(argv[3] or 1))
end

local function malformed(store, argv)
  argv[1] = 'HSCAN'
  local verdict = members.runOn(store.key, argv)
  return errors.isError(verdict) and not string.find(verdict.err, 'NOVALUES') and verdict or errors.SYNTAX
end

-- HSCAN and SSCAN. A plain key has Redis's cursors, since Redis may scan it without the engine. So a scan starts again
-- if the key has changed its form since the last step.
function listings.scan(kind, argv, namespace)
  local request = cursors.parse(argv, 3)
  local form, found = keys.locateUnpacked(argv[2], namespace)
  if not request or keys.typeOf(form, found) ~= kind then return members.command(kind, 'read', malformed)(argv, namespace) end
  local store, items = form == 'head' and found, {}
  if not store then return calls.native({ argv[1], argv[2], request.isOwn and '0' or argv[3], unpack(argv, 4) }) end
  local withValues = kind == 'hash' and not request.noValues
  local function add(field, value)
    items[#items + 1] = field
    if withValues then items[#items + 1] = value end
  end
  local function scanRemainder(...)
    if not remainders.exists(store) then return '0' end
    local reply = call(WORDS[kind].scan, store.remainder, ...)
    for at = 1, #reply[2], kind == 'set' and 1 or 2 do add(reply[2][at], reply[2][at + 1]) end
    return reply[1]
  end
  -- The key may have been given another store since the last step.
  local stamp = store.state.moves + tonumber(string.sub(store.state.generation, -6), 16)
  local cursor = cursors.step(request, { sources = { { store = store, prefix = '' } }, stamp = stamp, withValues = withValues,
    visit = add, scanPlain = scanRemainder })
  return { cursor, items }
end

return listings
