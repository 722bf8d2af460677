-- Commands on a whole database. They show logical keys only.
local calls = require('common.calls')
local census = require('storage.census')
local collections = require('storage.collections')
local context = require('context')
local crc32 = require('storage.crc32')
local cursors = require('commands.cursors')
local errors = require('common.errors')
local events = require('storage.events')
local glob = require('glob')
local keynames = require('storage.keynames')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local pinned = require('storage.pinned')
local stores = require('storage.stores')
local stubs = require('storage.stubs')
local upstream = require('upstream')
local walk = require('storage.walk')

local call = redis.call
local keyspace = {}

-- A search, as storage.keynames describes it.
local function searchFor(pattern, wantedType)
  local matches, start = glob.compile(pattern or '*')
  return { matches = pattern and pattern ~= '*' and matches or nil, start = start, type = wantedType, found = {}, visited = 0 }
end

-- Each namespace as { store, prefix }, with no store where none of its keys could match.
local function sourcesFor(place, search)
  local sources = {}
  for index, namespace in ipairs(namespaces.list) do
    local isPossible = not search or keynames.mayMatch(search, namespace.prefix)
    sources[index] = { store = isPossible and stores.ofStrings(namespace, place), prefix = namespace.prefix }
  end
  return sources
end

-- Whether a key that Redis has is a client's. A big key that reads have found partly evicted has gone for clients,
-- though its head stays until a call may write.
local function isLogical(key)
  return not names.isPhysical(key) and calls.nameFor(key) == key
end

-- The type that a client sees of a key that Redis has. Only a stream or a list can be a head.
local function typeOf(key)
  local kind = call('TYPE', key).ok
  return (kind == 'stream' or kind == 'list') and keys.typeOf(keys.locate(key, namespaces.of(key))) or kind
end

-- Adds a key that Redis has, and whose name matches.
local function addPlain(search, key)
  if isLogical(key) and (not search.type or typeOf(key) == search.type) then search.found[#search.found + 1] = key end
end

local function addPacked(search, place, share)
  for _, source in ipairs(sourcesFor(place, search)) do
    if source.store then keynames.addAll(source.store, source.prefix, search, share) end
  end
end

-- A plain key that has a stub is given when the scan gets to that, so that it comes only once. Returns a test for
-- such a key, or nil if there can be none.
local function testForStubs(sources)
  -- Redis may evict the stub before then.
  if upstream.settings.eviction == 'all' then return nil end
  local stubbed = {}
  for index, source in ipairs(sources) do
    stubbed[namespaces.list[index]] = source.store and lanes.occupied(source.store, 's') and source.store or nil
  end
  return next(stubbed) and function(key)
    local namespace = not names.isPhysical(key) and namespaces.of(key)
    return stubbed[namespace] and stubs.has(stubbed[namespace], string.sub(key, namespace.fieldAt))
  end
end

-- Redis's error for a scan that cursors.parse does not take.
local function malformed(argv)
  local verdict = calls.native(argv)
  return errors.isError(verdict) and verdict or errors.SYNTAX
end

-- It changes when a namespace comes or goes, and when a key may have become plain with no stub left behind.
local function stampOfKeyspace()
  local stamp = 0
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, names.PREFIX)
    -- A store that is being ejected leaves no stubs, and takes its count of moves along when it is deleted.
    local phase = namespace.packing and 0 or store and 1 or 500
    stamp = stamp + crc32(namespace.pattern) + (store and store.state.moves or 0) + phase
  end
  return stamp
end

local function lostStubs()
  -- It starts at 1, so that a scan which began under another eviction policy gets a new stamp.
  local sum = 1
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, names.PREFIX)
    -- A store that eviction has emptied is deleted, and its count of losses with it.
    if store then sum = sum + stubs.countLost(store) + crc32(store.state.generation) end
  end
  return sum
end

function keyspace.SCAN(argv)
  local request = cursors.parse(argv, 2)
  if not request then return malformed(argv) end
  local search = searchFor(request.pattern, request.type)
  local sources = sourcesFor(names.PREFIX, search)
  function search.onStub(key)
    if call('EXISTS', key) == 1 then addPlain(search, key) end
  end
  local function stepPacked(source, part, position)
    local before = search.visited
    part, position = keynames.step(source.store, source.prefix, search, part, position, request.count - before)
    return part, position, search.visited - before
  end
  local function scanPlain(...)
    local reply, hasStub = call('SCAN', ...), testForStubs(sources)
    for _, key in ipairs(reply[2]) do
      if not (hasStub and hasStub(key)) then addPlain(search, key) end
    end
    return reply[1]
  end
  local cursor = cursors.step(request, { sources = sources, stamp = stampOfKeyspace(), stepPacked = stepPacked,
    scanPlain = scanPlain, lostStubs = upstream.settings.eviction == 'all' and lostStubs })
  return { cursor, search.found }
end

function keyspace.KEYS(argv)
  local search = searchFor(argv[2])
  for _, key in ipairs(call('KEYS', argv[2])) do addPlain(search, key) end
  addPacked(search, names.PREFIX)
  return search.found
end

-- `PACKEDKEYS pattern index count`: one share of the packed keys that match. See src/router/commands/keys.ts.
function keyspace.PACKEDKEYS(argv)
  local search = searchFor(argv[2])
  addPacked(search, names.PREFIX, { index = tonumber(argv[3]), count = tonumber(argv[4]) })
  return search.found
end

function keyspace.DBSIZE()
  -- The census comes first, since looking at an expired shard deletes it.
  local surplus = census.surplusIn(names.PREFIX)
  return math.max(call('DBSIZE') + surplus, 0)
end

function keyspace.RANDOMKEY()
  local sources, total = sourcesFor(names.PREFIX), call('DBSIZE')
  for _, source in ipairs(sources) do total = total + (source.store and stores.count(source.store) or 0) end
  for _ = 1, 100 do
    local ticket, chosen = math.random() * total, nil
    for _, source in ipairs(sources) do
      ticket = ticket - (source.store and stores.count(source.store) or 0)
      chosen = chosen or ticket < 0 and source
    end
    local fields = chosen and walk.randomFields(chosen.store)
    local key = not chosen and call('RANDOMKEY') or fields and fields[1] and chosen.prefix .. fields[math.random(#fields)]
    if key and isLogical(key) then return key end
  end
  -- Nearly all keys are shards, of collections or of expired strings.
  local generation = call('SRANDMEMBER', names.collections(names.PREFIX))
  local store = generation and stores.ofGeneration(generation, names.PREFIX)
  if store and collections.isOwned(store) and isLogical(store.state.owner) then return store.state.owner end
  return keyspace.KEYS({ 'KEYS', '*' })[1] or false
end

-- A swap must not bring a packed key under a name that a client was promised is plain.
function keyspace.SWAPDB(argv)
  if context.inScript then errors.refuse('a script cannot run SWAPDB') end
  if pinned.isIncomplete then return { err = 'SHARDLET-SYNC a proxy has yet to rejoin the roster' } end
  events.disownWrites()
  for index = 2, 3 do
    stores.inDatabase(argv[index], function()
      for key in pairs(pinned.plain) do keys.unpack(key) end
      for key in pairs(pinned.big) do keys.unpack(key, nil, true) end
    end)
  end
  stores.closeAll()
  return calls.native(argv)
end

-- A scan of a Cluster that finds little goes on until it has looked at its COUNT of keys, or at this many.
local LEAST_VISITED = 512

-- On a Cluster: `SLOTS first last SCAN|DBSIZE [words of a scan]` takes whole slots, until it has
-- enough keys or meets one that is not stable here. Returns the next slot, and the keys or their number.
function keyspace.SLOTS(argv)
  local slot, last = tonumber(argv[2]), math.min(tonumber(argv[3]), argv[2] + 511)
  local scan = argv[4] == 'SCAN' and { unpack(argv, 4) }
  local request = scan and cursors.parse(scan, 2)
  if scan and not request then return malformed(scan) end
  local search, total = request and searchFor(request.pattern, request.type), 0
  while slot <= last do
    local place = names.placeOfSlot(slot)
    if not names.isStable(place) then break end
    -- The census comes first, as for DBSIZE.
    local surplus = search and 0 or census.surplusIn(place)
    local size = call('CLUSTER', 'COUNTKEYSINSLOT', numbers.decimal(slot))
    total = total + surplus + size
    if search and size > 0 then
      for _, key in ipairs(call('CLUSTER', 'GETKEYSINSLOT', numbers.decimal(slot), numbers.decimal(size))) do
        local isCandidate = not names.isPhysical(key) and (not search.matches or search.matches(key))
        if isCandidate and call('EXISTS', key) == 1 then addPlain(search, key) end
      end
      addPacked(search, place)
      search.visited = search.visited + size
    end
    slot = slot + 1
    if search and (#search.found >= request.count or search.visited >= math.max(request.count, LEAST_VISITED)) then break end
  end
  return { slot, search and search.found or total }
end

return keyspace
