-- Redis evicts whole shards, and a shard collects the hits of all its keys. So the proxies keep a little room free
-- by evicting single keys: they sample some, and drop those that have gone unused for longest.
local clock = require('common.clock')
local context = require('context')
local entries = require('storage.entries')
local events = require('storage.events')
local garbage = require('storage.garbage')
local heap = require('entry.heap')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local places = require('maintenance.places')
local roster = require('entry.roster')
local stores = require('storage.stores')
local stubs = require('storage.stubs')
local upstream = require('upstream')
local walk = require('storage.walk')

local call = redis.call
local eviction = {}

local ROOM_SHARE, MAX_ROOM_BYTES = 1 / 32, 64 * 2 ^ 20
-- Since Redis 7.4 Lua's garbage counts as used memory. In a small cache it would take all the room.
local GARBAGE_SHARE, MAX_GARBAGE_BYTES = 1 / 4, 2 * 2 ^ 20
-- A step ends after about a millisecond or two. Work is counted in entries.
local BUDGET, KEY_COST, DROPS_A_MEASURE = 640, 3, 16
-- Redis's counter for a new key under an LFU policy. By default it falls by one a minute.
local NEW_FREQUENCY = 5
-- By database. All proxies share them, so that none samples what another has just thinned out.
local cursors = {}

-- Whether less room is free than should be, and the maxmemory-policy.
function eviction.lacksRoom()
  local info = call('INFO', 'memory')
  local function figure(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
  local most, policy = figure('maxmemory'), string.match(info, 'maxmemory_policy:(%S+)')
  local free = most - figure('used_memory') + figure('mem_not_counted_for_evict')
  local garbageRoom = heap.isCounted() and math.min(most * GARBAGE_SHARE, MAX_GARBAGE_BYTES) or 0
  local room = math.max(math.min(most * ROOM_SHARE, MAX_ROOM_BYTES), garbageRoom)
  local isDue = most > 0 and policy ~= 'noeviction' and free < room
  if heap.collectBeyond(isDue and math.max(room / 4, 65536) or math.huge) then return eviction.lacksRoom() end
  return isDue, policy
end

-- Chooses a database by its share of the keys that the policy may evict.
local function chooseDatabase(evictsAll)
  local chosen, total = nil, 0
  for db, all, expiring in string.gmatch(call('INFO', 'keyspace'), 'db(%d+):keys=(%d+),expires=(%d+)') do
    local count = tonumber(evictsAll and all or expiring)
    total = total + count
    if math.random() * total < count then chosen = tonumber(db) end
  end
  return chosen
end

local function idleSecondsOf(key, policy)
  local isLfu = string.find(policy, 'lfu', 1, true)
  local figure = redis.pcall('OBJECT', isLfu and 'FREQ' or 'IDLETIME', key)
  if type(figure) ~= 'number' then return 0 end
  return not isLfu and figure or figure == 0 and 2 ^ 31 or math.max(NEW_FREQUENCY - figure, 0) * 60
end

-- Appends the keys in a shard of small keys. Returns whether the physical key is one.
local function listShard(shard, found)
  local base, id, index = string.match(shard, '^(.*)([axle])(%d+)$')
  for _, namespace in ipairs(base and namespaces.list or lists.NONE) do
    local store = namespace.packing and stores.ofStrings(namespace, names.placeOf(shard))
    local lane = store and store.base == base and store.state.lanes[id]
    if lane and shard == lanes.nameOf(store, lane, tonumber(index)) then
      entries.eachInShard(store, lane, tonumber(index), false, function(field) found[#found + 1] = namespace.prefix .. field end)
      return true
    end
  end
end

local function sampleDatabase(policy, evictsAll)
  local found, outsiders, count, bytes, hasShard, work = {}, {}, 0, 0, false, 0
  repeat
    local page = call('SCAN', cursors[context.db] or '0', 'COUNT', 8)
    for _, key in ipairs(page[2]) do
      if names.isStable(names.placeOf(key)) and (evictsAll or call('PTTL', key) >= 0) then
        local size, namespace = tonumber(redis.pcall('MEMORY', 'USAGE', key)) or 0, namespaces.of(key)
        if names.isPhysical(key) then
          hasShard = listShard(key, found) or hasShard
        elseif namespaces.packs(namespace, key) then
          found[#found + 1] = key
        else
          outsiders[#outsiders + 1] = { idleSeconds = idleSecondsOf(key, policy), bytes = size }
        end
        count, bytes = count + 1, bytes + size
      end
    end
    cursors[context.db], work = page[1], work + 1 + #page[2] * KEY_COST
  until page[1] == '0' or work + #found >= BUDGET
  return { db = context.db, count = count, bytes = bytes, keys = hasShard and found or {}, outsiders = outsiders }
end

-- Returns a sample of one database's keys, or none while there is room.
function eviction.sample()
  local isDue, policy = eviction.lacksRoom()
  local evictsAll, reply = string.find(policy, '^allkeys'), {}
  local db = isDue and chooseDatabase(evictsAll)
  if db then stores.inDatabase(db, function() reply.sample = sampleDatabase(policy, evictsAll) end) end
  return reply
end

-- Evicts a small key if the policy allows that, and returns whether it has.
local function drop(key, namespace, policy, mayBePlain)
  local place = names.placeOf(key)
  if not names.isStable(place) then return false end
  local form, _, expiresAt = keys.locate(key, namespace)
  if form == 'packed' and garbage.mayEvict(policy, expiresAt) then
    keys.removePacked(key, namespace)
  elseif form == 'plain' and mayBePlain and garbage.mayEvict(policy, call('PTTL', key) >= 0) then
    keys.setAsideHidden(key, namespace)
    events.muted(key, function() call('UNLINK', key) end)
    local store = stores.ofStrings(namespace, place)
    if store then stubs.remove(store, string.sub(key, namespace.fieldAt)) end
  else
    return false
  end
  events.announce(key, 'evicted', 'e')
  return true
end

-- { keys }: evicts them, the coldest first, until there is room.
function eviction.drop(request)
  local dropped, isDue, policy = 0, nil, nil
  for index, key in ipairs(request.keys) do
    if index % DROPS_A_MEASURE == 1 then isDue, policy = eviction.lacksRoom() end
    -- A Cluster sends each event to every node, in kilobytes that would take the room if they piled up.
    if not isDue or listeners.events and upstream.settings.clustered and dropped == DROPS_A_MEASURE then break end
    local namespace = namespaces.of(key)
    if namespaces.mayPackSmall(namespace, key) and drop(key, namespace, policy, true) then dropped = dropped + 1 end
  end
  return { dropped = dropped }
end

local function currentPolicy()
  return string.match(call('INFO', 'memory'), 'maxmemory_policy:(%S+)')
end

-- { store, part, position }: the next keys of a store of small keys that the policy may evict.
function eviction.listPacked(request)
  local store, part, position = places.need(request), request.part, request.position
  local policy, found, work = currentPolicy(), {}, 0
  local prefix = store and namespaces.byPattern[store.state.owner].prefix
  while store and part and work < BUDGET / KEY_COST do
    part, position = walk.step(store, part, position, false, function(field, _, expiresAt)
      found[#found + 1], work = garbage.mayEvict(policy, expiresAt) and prefix .. field or nil, work + 1
    end)
    work = work + KEY_COST
  end
  return { keys = found, next = store and part and { part = part, position = position } or nil }
end

-- { keys }: for `eject --evict`. A key that a client has made plain since it was listed is in use, and stays.
function eviction.dropPacked(request)
  local policy, dropped = currentPolicy(), 0
  for _, key in ipairs(request.keys) do
    if drop(key, namespaces.of(key), policy, false) then dropped = dropped + 1 end
  end
  return { dropped = dropped }
end

-- Only the proxies know how cold each key is, and a tool learns it here a piece at a time: it asks, the next proxy that
-- calls eviction.share is told so, and the tool comes back for the answer.
local askedFrom, answer = nil, nil

-- { from }: returns the piece that starts at this byte, once it is there. With no `from`, the tool is done.
function eviction.askColdness(request)
  local piece = answer and answer.from == request.from and answer or nil
  askedFrom, answer = not piece and request.from or nil, nil
  return { piece = piece }
end

-- { from, total, bytes }
function eviction.tellColdness(request)
  if request.from == askedFrom then askedFrom, answer = nil, request end
end

-- What proxies have lately told each other of the keys in use, oldest first: { number, from, at, bytes }.
local notes, lastNumber, NOTE_LIFE_MS = {}, 0, 1000

-- { lastSeen, note }: adds the caller's note, and returns the others' notes that are numbered after `lastSeen`.
function eviction.share(request)
  local unseen = {}
  while notes[1] and math.abs(clock.now() - notes[1].at) > NOTE_LIFE_MS do table.remove(notes, 1) end
  for _, note in ipairs(notes) do
    if note.number > request.lastSeen and note.from ~= roster.caller then unseen[#unseen + 1] = note.bytes end
  end
  lastNumber = lastNumber + 1
  notes[#notes + 1] = { number = lastNumber, from = roster.caller, at = clock.now(), bytes = request.note }
  return { last = lastNumber, notes = unseen, askedFrom = askedFrom }
end

return eviction
