-- Who uses this Redis through Shardlet, and what each has been promised. It is kept in the
-- library's memory, so that it leaves no key, outlives FLUSHALL, and goes when the connections do.
local clock = require('common.clock')
local copies = require('storage.copies')
local hints = require('entry.hints')
local introspection = require('common.introspection')
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local scripts = require('entry.scripts')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, setOf, sortedKeys = redis.call, lists.setOf, lists.sortedKeys

-- Members by id: { session, isRejoining, told, known, wanted, barred, inherited, holdsPlain, tickets, hints, codings,
-- tracks, splitSlots, pinEra, leaseMs, seenTick, seenAt }.
local roster = { members = {}, caller = nil, pinEra = 0 }
roster.OTHER_RELEASE = { err = 'SHARDLET-SYNC another release is loaded' }

-- Leases run on a clock that stands still while Redis does, so that a stall expels nobody.
local MAX_TICK_MS, MAX_SILENCE_MS = 500, 120000
local tick, tickedAt = 0, nil
-- If a function has run on this server before, there may have been an earlier library, with a roster of its own.
local commandStats = redis.pcall('INFO', 'commandstats')
local mayBeReloaded = type(commandStats) ~= 'string' or string.find(commandStats, 'cmdstat_fcall:', 1, true)

-- A proxy that is off the roster may have commands that are blocked or on their way, until a roll (see
-- src/engine/roll-call.ts) finds no link of such a proxy. Meanwhile no namespace starts to pack, and nothing at all
-- packs if its pins are lost.
local needsRoll, hasLostPins = false, false
-- Until this tick a proxy may act on what another roster has told it, and so open links that a roll would miss.
local firstRollTick = 0

local function losePins(untilTick)
  needsRoll, hasLostPins, firstRollTick = true, true, math.max(firstRollTick, untilTick)
end

local function count(counts, keys, change)
  for _, key in ipairs(keys) do
    local total = (counts[key] or 0) + change
    counts[key] = total > 0 and total or nil
  end
end

-- Releases about `most` keys of a ticket, and returns how many.
function roster.release(member, id, most)
  local parts, released = member.tickets[id] or lists.NONE, 0
  while parts[1] and released < most do
    local part = table.remove(parts)
    count(part.counts, part.keys, -1)
    released = released + #part.keys
  end
  if not parts[1] then member.tickets[id] = nil end
  return released
end

-- Counts keys in `pinned.plain` or `pinned.big` until the caller releases the ticket.
function roster.pin(id, counts, keys)
  if not keys[1] then return end
  local ticket = roster.caller.tickets[id] or {}
  count(counts, keys, 1)
  roster.caller.tickets[id], ticket[#ticket + 1] = ticket, { counts = counts, keys = keys }
end

-- Members that were expelled, oldest first. Their pins stay until they have taken them again or have no link left.
local expelled, MAX_EXPELLED = {}, 16

local function releaseAll(member)
  for ticket in pairs(member.tickets) do roster.release(member, ticket, math.huge) end
end

local function remove(id, isLeaving)
  local member = roster.members[id]
  roster.members[id], needsRoll = nil, needsRoll or not isLeaving
  if isLeaving or not next(member.tickets) then return releaseAll(member) end
  expelled[#expelled + 1] = { id = id, tickets = member.tickets }
  if #expelled <= MAX_EXPELLED then return end
  releaseAll(table.remove(expelled, 1))
  losePins(tick)
end

local function isBack(id)
  return roster.members[id] and not roster.members[id].isRejoining
end

-- Returns whom a roll leaves to wait for. Where CLIENT LIST is denied, a moment with no blocked client stands in.
local function takeRoll(roll)
  local missing = roll == 'denied' and { string.match(call('INFO', 'clients'), '\n(blocked_clients:[1-9]%d*)') } or {}
  for _, id in ipairs(roll ~= 'denied' and roll or lists.NONE) do
    if not isBack(id) then missing[#missing + 1] = id end
  end
  if missing[1] then return missing end
  needsRoll, hasLostPins = false, false
end

-- The patterns under which any database holds packed data, and the newest format among them.
local function registered()
  local patterns, format = {}, stores.FORMAT
  for db in string.gmatch(upstream.settings.clustered and '' or call('INFO', 'keyspace'), 'db(%d+):') do
    call('SELECT', db)
    for pattern in pairs(copies.fieldsOf(names.REGISTRY)) do
      local own = copies.get(names.REGISTRY, pattern)
      if own then patterns[pattern], format = true, math.max(format, tonumber(own) or 0) end
    end
  end
  return patterns, format
end

-- A namespace packs only while someone wants it, nobody bars it, and everybody is here and knows it.
local function review(served)
  local known, wanted = {}, {}
  listeners.plainWrites, listeners.events, listeners.isUntracked, pinned.isIncomplete = false, false, not hasLostPins, hasLostPins
  for _, member in pairs(roster.members) do
    pinned.isIncomplete = pinned.isIncomplete or member.isRejoining
    for pattern in pairs(member.known) do known[pattern] = true end
    for pattern in pairs(member.wanted) do served[pattern], wanted[pattern] = true, true end
    listeners.plainWrites = listeners.plainWrites or member.holdsPlain
    listeners.events = listeners.events or member.holdsPlain == 'events'
    listeners.isUntracked = listeners.isUntracked and not member.tracks
  end
  local packing = {}
  for pattern in pairs(wanted) do
    local wasPacking = namespaces.byPattern[pattern] and namespaces.byPattern[pattern].packing
    local agreed = not needsRoll or wasPacking and not hasLostPins
    for _, member in pairs(roster.members) do
      if member.known[pattern] then member.inherited[pattern] = nil end
      agreed = agreed and (member.known[pattern] or member.inherited[pattern]) and not member.barred[pattern]
    end
    packing[pattern] = agreed or nil
  end
  for pattern in pairs(served) do known[pattern] = true end
  namespaces.set(sortedKeys(known), packing)
  return sortedKeys(served), sortedKeys(packing)
end

-- A member stops serving a namespace as soon as a reply leaves it out, and only says so a heartbeat later.
local function forgetUntold(member)
  for _, patterns in ipairs({ member.known, member.inherited }) do
    for pattern in pairs(patterns) do patterns[pattern] = member.told[pattern] end
  end
end

-- A new member sends nothing before it has read the reply, so it counts as knowing what is packing now.
-- One that is rejoining has commands under way.
local function admit(id, isRejoining, leaseMs)
  local inherited = {}
  if isRejoining and tick <= leaseMs then losePins(leaseMs) end
  for _, namespace in ipairs(namespaces.list) do inherited[namespace.pattern] = namespace.packing or nil end
  return { session = stores.freshName(id), isRejoining = isRejoining, told = isRejoining and {}, inherited = inherited,
    tickets = {}, hints = hints.empty(), leaseMs = leaseMs }
end

-- The slots that any member knows to be partly on another node, and the set of their places. Nil if there is none.
local function gatherSplitSlots()
  local slots, places = {}, {}
  for _, member in pairs(roster.members) do
    for _, slot in ipairs(member.splitSlots or lists.NONE) do
      slots[#slots + 1], places[names.placeOfSlot(slot)] = slot, true
    end
  end
  if slots[1] then return slots, places end
end

-- Past this share of maxmemory, a change of policy could have Redis evict before the next heartbeat.
local NEARLY_FULL = 0.9

local function evictionOf(policy)
  return string.find(policy, '^allkeys') and 'all' or string.find(policy, '^volatile') and 'volatile' or 'none'
end

local function advanceTick(now)
  tick = tick + math.max(0, math.min(now - (tickedAt or now), MAX_TICK_MS))
end

local function isSilent(member, now)
  return tick - member.seenTick > 2 * member.leaseMs or now - member.seenAt > MAX_SILENCE_MS
end

-- The members that have not fallen silent, for another release that waits for them. Its questions keep the clock going.
function roster.listLiving()
  local now, living = clock.now(), {}
  advanceTick(now)
  tickedAt = tickedAt and now
  for id, member in pairs(roster.members) do
    if not isSilent(member, now) then living[#living + 1] = { id = id } end
  end
  return living
end

-- The heartbeat: takes what a member wants and knows, and returns what it must know.
function roster.sync(id, request)
  if request.revision ~= REVISION then return roster.OTHER_RELEASE end
  local now, leaseMs, replication = clock.now(), request.leaseMs, call('INFO', 'replication')
  advanceTick(now)
  -- Proxies of replicas have their pins on the primary, and count on them for a while after a failover.
  local wasReplica = not request.settings.clustered and not string.find(replication, 'second_repl_offset:-1', 1, true)
  if not tickedAt and (mayBeReloaded or wasReplica) or string.find(replication, 'role:slave', 1, true) then
    losePins(tick + leaseMs)
  end
  tickedAt = now
  local member = roster.members[id] or admit(id, request.isRejoining, leaseMs)
  roster.members[id], member.seenTick, member.seenAt = member, tick, now
  member.codings, member.pinEra, member.tracks = setOf(request.codings), request.pinEra, request.tracks
  member.known, member.wanted, member.barred = setOf(request.known), setOf(request.wanted), setOf(request.barred)
  -- It has read no reply since it came back. Its pins are not taken, and what it wants may overlap a newer namespace.
  if member.isRejoining and request.session ~= member.session then member.told, member.wanted = {}, {} end
  if member.told then forgetUntold(member) end
  member.holdsPlain, member.isRejoining = request.holdsPlain or false, member.isRejoining and not next(member.known)
  local missing = needsRoll and request.roll and tick > firstRollTick and takeRoll(request.roll) or nil
  local others = {}
  for otherId, other in pairs(roster.members) do
    if isSilent(other, now) or other == member and request.leaving then
      remove(otherId, other == member)
    elseif other ~= member then
      others[#others + 1] = { id = otherId, wanted = sortedKeys(other.wanted), silentMs = now - other.seenAt,
        pinEra = other.pinEra }
    end
  end
  local splitSlots
  upstream.settings, member.splitSlots = request.settings, request.splitSlots
  splitSlots, upstream.settings.splitPlaces = gatherSplitSlots()
  local policy = string.match(call('INFO', 'memory'), 'maxmemory_policy:(%S+)') or ''
  upstream.settings.eviction = evictionOf(policy)
  local stored, format = registered()
  for _, pattern in ipairs(request.registered) do stored[pattern] = true end
  for index = #expelled, 1, -1 do
    if not needsRoll or isBack(expelled[index].id) then releaseAll(table.remove(expelled, index)) end
  end
  local served, packing = review(stored)
  member.told, member.isRejoining = setOf(served), member.isRejoining and served[1] ~= nil
  forgetUntold(member)
  local prefixes, tables, reads = {}, hints.tablesFor(member.hints, setOf(request.tables)), member.hints.reads
  member.hints = hints.empty()
  for index, pattern in ipairs(served) do prefixes[index] = namespaces.byPattern[pattern].prefix end
  local used, most = introspection.memory()
  upstream.settings.isNearlyFull = most > 0 and used > most * NEARLY_FULL or nil
  return {
    session = member.session, format = format, served = served, packing = packing, others = others, tables = tables,
    reads = reads, plainBecause = listeners.events and 'events' or listeners.plainWrites or nil,
    eviction = upstream.settings.eviction, policy = policy,
    hasCopies = upstream.settings.eviction == 'all' or upstream.settings.isNearlyFull,
    usedMemory = used, maxMemory = most, scriptEra = scripts.era, pinEra = roster.pinEra,
    isSettled = not needsRoll and not pinned.isIncomplete or nil, replication = replication,
    clusterEpoch = upstream.settings.clustered and string.match(call('CLUSTER', 'INFO'), 'current_epoch:(%d+)') or nil,
    splitSlots = splitSlots, callsRoll = needsRoll and tick > firstRollTick or nil, waitsFor = missing,
    scriptContext = cmsgpack.pack(prefixes, upstream.settings, served, packing, listeners.plainWrites and true, listeners.events),
  }
end

return roster
