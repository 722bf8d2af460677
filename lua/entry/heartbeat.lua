-- The heartbeat: takes what a member wants and knows, and returns its view. src/engine/heartbeat.ts names the fields.
-- luacheck: read globals REVISION
local agreement = require('entry.agreement')
local clock = require('common.clock')
local copies = require('storage.copies')
local heap = require('entry.heap')
local hints = require('entry.hints')
local introspection = require('common.introspection')
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local roster = require('entry.roster')
local scripts = require('entry.scripts')
local selection = require('selection')
local server = require('entry.server')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, setOf = redis.call, lists.setOf
local heartbeat = { OTHER_RELEASE = { err = 'SHARDLET-SYNC another release is loaded' } }

local OTHER_PROCESS = { err = 'SHARDLET-SYNC Redis has restarted' }

-- With less of maxmemory free than this share or these bytes, a change of policy and a burst of writes could have Redis
-- evict before the next heartbeat.
local SAFE_SHARE, SAFE_BYTES = 0.1, 32 * 2 ^ 20

-- If a function has run on this server before, there may have been an earlier library, with a roster of its own.
local commandStats = redis.pcall('INFO', 'commandstats')
local mayBeReloaded = type(commandStats) ~= 'string' or string.find(commandStats, 'cmdstat_fcall:', 1, true)

-- Whether a proxy may count on pins that this roster does not have. A replica's proxies take theirs on its primary,
-- and go on counting on them for a while after a failover.
local function mayLackPins(replication, isClustered)
  if string.find(replication, 'role:slave', 1, true) then return true end
  local wasReplica = not isClustered and not string.find(replication, 'second_repl_offset:-1', 1, true)
  return not roster.hasStarted() and (mayBeReloaded or wasReplica)
end

-- A member stops serving a namespace as soon as a reply leaves it out, but only says so a heartbeat later.
local function forgetUntold(member)
  for _, patterns in ipairs({ member.known, member.inherited }) do
    for pattern in pairs(patterns) do patterns[pattern] = member.told[pattern] end
  end
end

local function takeReport(member, request)
  member.known, member.wanted, member.barred = setOf(request.known), setOf(request.wanted), setOf(request.barred)
  member.excluded, member.included = request.excluded or lists.NONE, request.included or lists.NONE
  member.wantedInPart, member.held, member.direct = setOf(request.wantedInPart or lists.NONE), request.held, request.direct
  member.codings, member.pinEra, member.splitSlots = setOf(request.codings), request.pinEra, request.splitSlots
  member.plainBecause, member.tracks = request.plainBecause, request.tracks
  -- Until it has read a reply of its new session, it has not taken its pins again, and what it wants may overlap a
  -- namespace that was added while it was away.
  if member.isRejoining and request.session ~= member.session then member.told, member.wanted = {}, {} end
  if member.told then forgetUntold(member) end
  -- It confirms a namespace only once it has pinned again what its commands count on.
  member.isRejoining = member.isRejoining and not next(member.known)
end

-- Expels the members that have fallen silent, and describes the rest.
local function reviewOthers(caller, now)
  local others = {}
  for id, member in pairs(roster.members) do
    if roster.isSilent(member, now) then
      roster.expel(id)
    elseif member ~= caller then
      others[#others + 1] = { id = id, wanted = lists.sortedKeys(member.wanted), silentMs = now - member.seenAt,
        pinEra = member.pinEra, held = member.held, direct = member.direct }
    end
  end
  return others
end

local function evictionOf(policy)
  return string.find(policy, '^allkeys') and 'all' or string.find(policy, '^volatile') and 'volatile' or 'none'
end

local settingsReadAt = 0

-- Heartbeats can overtake each other, and one that was read before a CONFIG SET must not undo it.
local function newestSettings(request)
  local hasClockGoneBack = settingsReadAt >= clock.now() + 1
  if request.readAt < settingsReadAt and not hasClockGoneBack then return upstream.settings end
  settingsReadAt = request.readAt
  return request.settings
end

-- Adopts the member's settings, and adds to them and to the view what the server itself can tell.
local function takeSettings(request, view)
  local settings = newestSettings(request)
  -- A proxy that has yet to hear of a primary's first slot must not hide its codings from the others.
  local slotsFrom = request.settings.firstSlot and request.settings or upstream.settings
  settings.firstSlot, settings.lastSlot = slotsFrom.firstSlot, slotsFrom.lastSlot
  upstream.settings = settings
  view.splitSlots, settings.splitPlaces = agreement.splitSlots()
  local used, most, policy = introspection.memory()
  view.usedMemory, view.maxMemory, view.policy = used, most, policy or ''
  settings.eviction = evictionOf(view.policy)
  local free = view.maxMemory - view.usedMemory
  settings.isNearlyFull = view.maxMemory > 0 and free < math.max(view.maxMemory * SAFE_SHARE, SAFE_BYTES) or nil
  heap.noteFree(most > 0 and free or nil)
  view.eviction, view.mayEvictParts = settings.eviction, settings.eviction == 'all' or settings.isNearlyFull
  view.clusterEpoch = settings.clustered and introspection.field(call('CLUSTER', 'INFO'), 'cluster_current_epoch') or nil
end

-- The set of the patterns under which any database has packed data, and the newest format among them. A Cluster's
-- registry may be on another node, so there the member has read it, and `told` is its list.
local function registered(told)
  local patterns, format = setOf(told), stores.FORMAT
  for db in string.gmatch(upstream.settings.clustered and '' or call('INFO', 'keyspace'), 'db(%d+):') do
    call('SELECT', db)
    for pattern, own in pairs(copies.getAll(names.REGISTRY)) do
      patterns[pattern], format = true, math.max(format, tonumber(own) or 0)
    end
  end
  return patterns, format
end

-- MessagePack gives a string of up to this many bytes a header of one byte.
local MAX_INITIALS = 31

-- The bytes with which a key of Shardlet's or of a namespace can start, or false if there are too many.
local function initialsOf(prefixes)
  local initials = string.sub(names.PREFIX, 1, 1)
  for _, prefix in ipairs(prefixes) do
    if prefix == '' then return false end
    local initial = string.sub(prefix, 1, 1)
    if not string.find(initials, initial, 1, true) then initials = initials .. initial end
  end
  return #initials <= MAX_INITIALS and initials
end

-- A script cannot see the library's memory, so the proxy hands it this. lua/entry/told.lua reads it.
local function scriptContextOf(served, packing)
  local prefixes = {}
  for index, pattern in ipairs(served) do prefixes[index] = namespaces.byPattern[pattern].prefix end
  return cmsgpack.pack(initialsOf(prefixes), prefixes, upstream.settings, served, packing, listeners.plainWrites and true,
    listeners.events)
end

function heartbeat.sync(id, request)
  if request.revision ~= REVISION then return heartbeat.OTHER_RELEASE end
  -- The settings were read from an earlier process, which may have been another version.
  if request.runId ~= server.runId() then return OTHER_PROCESS end
  local now, view = clock.now(), { replication = call('INFO', 'replication') }
  local lacksPins = mayLackPins(view.replication, request.settings.clustered)
  roster.advanceClock(now)
  if lacksPins then roster.doubtPinsFor(request.leaseMs) end

  local member = roster.hearFrom(id, request, now)
  takeReport(member, request)
  view.waitsFor = request.roll and roster.wantsRoll() and roster.takeRoll(request.roll) or nil
  if request.leaving then roster.leave(id) end
  view.others = reviewOthers(member, now)
  roster.releaseExpelled()
  takeSettings(request, view)

  local stored, format = registered(request.registered)
  view.format, view.served, view.packing = format, agreement.review(stored)
  view.excluded, view.unsettled = selection.excluded, selection.unsettled()
  -- With no namespace, there is nothing that it could have pinned.
  member.told, member.isRejoining = setOf(view.served), member.isRejoining and view.served[1] ~= nil
  forgetUntold(member)

  view.session, view.pinEra, view.scriptEra = member.session, roster.pinEra, scripts.era
  view.callsRoll, view.isSettled = roster.wantsRoll() or nil, not roster.needsRoll and not pinned.isIncomplete or nil
  view.plainBecause = listeners.events and 'events' or listeners.plainWrites or nil
  view.scriptContext = scriptContextOf(view.served, view.packing)
  view.tables, view.reads = hints.tablesFor(member.hints, setOf(request.tables)), member.hints.reads
  member.hints = hints.empty()
  return view
end

return heartbeat
