-- Commands on a whole database. They show logical keys only.
local calls = require('common.calls')
local census = require('storage.census')
local collections = require('storage.collections')
local context = require('context')
local crc32 = require('storage.crc32')
local cursors = require('commands.cursors')
local errors = require('common.errors')
local glob = require('glob')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local records = require('storage.records')
local stores = require('storage.stores')
local stubs = require('storage.stubs')
local upstream = require('upstream')
local walk = require('storage.walk')

local call = redis.call
local keyspace = {}

-- Each namespace as { store, prefix }, with no store where none of its keys could match.
local function sourcesFor(place, pattern)
  local _, start = glob.compile(pattern or '*')
  local sources = {}
  for index, namespace in ipairs(namespaces.list) do
    local shared = math.min(#start, #namespace.prefix)
    local possible = string.sub(start, 1, shared) == string.sub(namespace.prefix, 1, shared)
    sources[index] = { store = possible and stores.ofStrings(namespace, place), prefix = namespace.prefix }
  end
  return sources
end

-- Whether a key that Redis has is a client's. A big key that reads have found partly evicted has gone for clients,
-- though its head stays until a call may write.
local function isLogical(key)
  return not names.isPhysical(key) and calls.nameFor(key) == key
end

local function addPlain(found, candidates, wantedType)
  for _, key in ipairs(candidates) do
    if isLogical(key) and (not wantedType or keys.typeOf(keys.locate(key, namespaces.of(key))) == wantedType) then
      found[#found + 1] = key
    end
  end
end

local function addPacked(found, place, pattern, matches, wantedType, share)
  for _, source in ipairs(sourcesFor(place, pattern)) do
    if source.store then
      walk.all(source.store, wantedType, function(field, value)
        local key = source.prefix .. field
        local isWanted = (not matches or matches(key)) and (not wantedType or records.typeOf(value) == wantedType)
        if isWanted then found[#found + 1] = key end
      end, share)
    end
  end
end

-- A plain key that has a stub is given when the scan gets to that, so that it comes only once.
local function withoutStubbed(candidates)
  -- Redis may evict the stub before then.
  if upstream.settings.eviction == 'all' then return candidates end
  local kept = {}
  for _, key in ipairs(candidates) do
    local namespace = not names.isPhysical(key) and namespaces.of(key)
    local store = namespace and stores.ofStrings(namespace, names.PREFIX)
    if not (store and stubs.has(store, string.sub(key, namespace.fieldAt))) then kept[#kept + 1] = key end
  end
  return kept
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
  local found, wanted = {}, request.type
  local function visit(key, value, lane)
    if lane == 's' then return call('EXISTS', key) == 1 and addPlain(found, { key }, wanted) end
    if not wanted or records.typeOf(value) == wanted then found[#found + 1] = key end
  end
  local function scanPlain(...)
    local reply = call('SCAN', ...)
    addPlain(found, withoutStubbed(reply[2]), wanted)
    return reply[1]
  end
  local cursor = cursors.step(request, { sources = sourcesFor(names.PREFIX, request.pattern), stamp = stampOfKeyspace(),
    withValues = wanted, visit = visit, scanPlain = scanPlain, lostStubs = upstream.settings.eviction == 'all' and lostStubs })
  return { cursor, found }
end

function keyspace.KEYS(argv)
  local found = {}
  addPlain(found, call('KEYS', argv[2]))
  addPacked(found, names.PREFIX, argv[2], argv[2] ~= '*' and glob.compile(argv[2]))
  return found
end

-- `PACKEDKEYS pattern index count`: one share of the packed keys that match. See src/router/commands/keys.ts.
function keyspace.PACKEDKEYS(argv)
  local found, share = {}, { index = tonumber(argv[3]), count = tonumber(argv[4]) }
  addPacked(found, names.PREFIX, argv[2], argv[2] ~= '*' and glob.compile(argv[2]), nil, share)
  return found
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
  for index = 2, 3 do
    stores.inDatabase(argv[index], function()
      for key in pairs(pinned.plain) do keys.unpack(key) end
      for key in pairs(pinned.big) do keys.unpack(key, nil, true) end
    end)
  end
  stores.closeAll()
  return calls.native(argv)
end

-- On a Cluster: `SLOTS first last SCAN|DBSIZE [words of a scan]` takes whole slots, until it has
-- enough keys or meets one that is not stable here. Returns the next slot, and the keys or their number.
function keyspace.SLOTS(argv)
  local slot, last = tonumber(argv[2]), math.min(tonumber(argv[3]), argv[2] + 511)
  local scan = argv[4] == 'SCAN' and { unpack(argv, 4) }
  local request = scan and cursors.parse(scan, 2)
  if scan and not request then return malformed(scan) end
  local found, seen = {}, 0
  while slot <= last and (not request or seen < request.count) do
    local place = names.placeOfSlot(slot)
    if not names.isStable(place) then break end
    if not request then seen = seen + census.surplusIn(place) end
    local size, before = call('CLUSTER', 'COUNTKEYSINSLOT', slot), #found
    if request and size > 0 then
      local live = {}
      for _, key in ipairs(call('CLUSTER', 'GETKEYSINSLOT', slot, size)) do
        if (not request.matches or request.matches(key)) and call('EXISTS', key) == 1 then live[#live + 1] = key end
      end
      addPlain(found, live, request.type)
      addPacked(found, place, request.pattern, request.matches, request.type)
    end
    seen, slot = seen + size + #found - before, slot + 1
  end
  return { slot, request and found or seen }
end

return keyspace
