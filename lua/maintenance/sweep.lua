-- What the sweeper has to do, and the chores that concern a store as a whole.
local audit = require('maintenance.audit')
local bitmaps = require('storage.bitmaps')
local checksums = require('storage.checksums')
local clock = require('common.clock')
local collections = require('storage.collections')
local gaps = require('maintenance.gaps')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local listeners = require('listeners')
local manifests = require('storage.manifests')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local places = require('maintenance.places')
local remainders = require('storage.remainders')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call
local sweep = { SLICE = 250 }

local SAMPLED_FIELDS = 512

-- Redis expires a big hash's fields in its remainder, under a name that no client listens to or tracks.
local function hidesFieldExpiry(store)
  if not listeners.plainWrites or not upstream.settings.fieldExpiry or store.state.kind ~= 'hash' then return false end
  local fields = call('HRANDFIELD', store.remainder, SAMPLED_FIELDS)
  for _, left in ipairs(fields[1] and call('HTTL', store.remainder, 'FIELDS', #fields, unpack(fields)) or fields) do
    if left >= 0 then return collections.hasRoom(store) end
  end
end

local function mayCover(store)
  return not pinned.plain[store.state.owner] and not pinned.isIncomplete
end

-- A big key's state notes what is needed to judge a missing head or part: the head's expiry, that there is a remainder,
-- and the number of a bitmap's pages. An earlier release noted none, and a command that Redis runs can change the first.
local function lacksNotes(store)
  local state = store.state
  for _, sheet in ipairs(state.sheets) do
    if sheet.stamp and not checksums.isId(sheet.stamp) then return true end
  end
  if stores.lacksChecksum(store) then return true end
  if state.kind == 'strings' then return false end
  if heads.expiryOf(store) ~= state.expiresAt or garbage.isExposed(store) and mayCover(store) then return true end
  if state.kind == 'bitmap' then return not state.pages end
  return not remainders.isExpected(store) and remainders.exists(store)
end

-- Brings those notes up to date, and gives data of an earlier release its checksums.
local function takeNotes(store)
  local state = store.state
  for _, sheet in ipairs(state.sheets) do
    local words = sheet.stamp and manifests.find(store, 'words' .. sheet.id, sheet.stamp)
    if words then sheet.stamp = checksums.idOf(words) end
  end
  stores.rewrite(store)
  if state.kind == 'strings' then return end
  state.expiresAt = heads.expiryOf(store)
  if state.kind == 'bitmap' then
    state.pages = state.pages or call('ZCARD', bitmaps.layoutOf(store).directory)
  else
    remainders.note(store)
  end
  if mayCover(store) then garbage.cover(store) end
end

-- The chore that a store needs now, if any. A store that is draining and 'held' is in someone else's hands.
local function choreOf(store, pattern)
  local state, namespace = store.state, namespaces.byPattern[pattern or false]
  if state.kind == 'strings' then
    if stores.count(store) <= 0 and not lanes.occupied(store, 's') then return 'delete' end
    return state.draining and (namespace and namespace.packing and 'reopen' or 'held')
  end
  if not collections.isOwned(store) then return places.isAside(store) and 'aside' or 'reclaim' end
  -- Under a volatile policy Redis can take only the head, and so the whole key. That is better than evicting others for it.
  local isAtRisk = collections.isEvictable(state.owner) and (upstream.settings.eviction == 'all' or collections.hasRoom(store))
  if isAtRisk or hidesFieldExpiry(store) then return 'unpack' end
  if store.hasListHead and namespaces.mayPack(namespace, state.owner) then return 'upgrade' end
  if not state.draining then return garbage.isExposed(store) and 'held' end
  if not namespaces.mayPack(namespace, state.owner) then return 'held' end
  return stores.count(store) > collections.leastSize() / 8 and 'reopen' or 'unpack'
end

-- A step of places.step that lists the stores which need work, or will in `waitMs`.
-- `recount` asks for every expiring lane, and with `recountsAll` for every lane and sheet.
-- `round` chooses the parts that are checked for a loss, and the reply says how many `rounds` it takes to check all.
function sweep.survey(request)
  local seen, holding, recountsAll = {}, {}, request.recount and request.recountsAll
  local look = { round = request.round, rounds = 1 }
  local reply = places.step(request, function(store, ref)
    local state, pattern = store.state, places.patternOf(store, request.patterns)
    ref.chore, ref.lanes, ref.sheets = choreOf(store, pattern) or nil, {}, {}
    local isAside = ref.chore == 'aside'
    local isInUse = not isAside and ref.chore ~= 'reclaim'
    local needsNotes = isInUse and (gaps.needsReview(store, look) or lacksNotes(store))
    -- A part that is lost may come back at any time.
    if not ref.chore and state.lacksParts then ref.chore = 'held' end
    if needsNotes and (not ref.chore or ref.chore == 'held') then ref.chore = 'note' end
    if pattern and not seen[pattern] and isInUse then
      seen[pattern], holding[#holding + 1] = true, pattern
      ref.unregistered = not ref.slot and call('HGET', names.REGISTRY, pattern) ~= tostring(stores.FORMAT) or nil
    end
    if isAside then
      ref.chore, ref.waitMs = nil, state.expiresAt and state.expiresAt - clock.now()
    elseif state.kind ~= 'strings' then
      local left = call('PTTL', state.owner)
      ref.waitMs = left >= 0 and left < 2 ^ 40 and left or nil
    else
      ref.briefCount = keys.briefCount
      ref.prepared = state.tableSlot ~= nil or state.sheets[1] ~= nil
      for id, lane in pairs(state.lanes) do
        local left = lane.due and lane.due - clock.now() - audit.lookahead()
        if request.recount or lane.audit or lanes.EXPIRING[id] and (not left or left < 0) then
          if lanes.EXPIRING[id] or lane.audit or recountsAll and not lane.isShort then table.insert(ref.lanes, id) end
        elseif left then
          ref.waitMs = math.min(ref.waitMs or left, left)
        end
      end
      for _, sheet in ipairs(state.sheets) do
        if (recountsAll or sheet.isEstimate) and not state.lacksParts then table.insert(ref.sheets, sheet.id) end
      end
    end
    return ref.chore or ref.unregistered or ref.waitMs or ref.lanes[1] or ref.sheets[1]
  end)
  reply.holding, reply.rounds, reply.mayHaveEvictedAny = holding, look.rounds, garbage.mayHaveEvictedAny()
  return reply
end

-- { store, patterns, keep }: one step of whatever the store needs. `keep` spares an empty one.
function sweep.tend(request)
  local store = places.need(request)
  if not store then
    local place = places.placeOf(request.slot)
    if request.generation then garbage.deleteUnreadable(place .. request.generation, place) end
    return { done = true }
  end
  local pattern = places.patternOf(store, request.patterns)
  local chore = choreOf(store, pattern)
  if chore == 'reclaim' or chore == 'aside' then return { done = garbage.collect(store, sweep.SLICE) } end
  if pattern then stores.register({ pattern = pattern }) end
  if lacksNotes(store) then takeNotes(store) end
  gaps.review(store)
  if chore == 'unpack' then
    collections.keepPlain(store.state.owner)
    return { done = collections.unpack(store, sweep.SLICE) }
  end
  if chore == 'delete' and not request.keep then return { done = garbage.deleteEmptied(store, sweep.SLICE) } end
  if chore == 'upgrade' then
    heads.upgrade(store)
  elseif chore == 'reopen' then
    store.state.draining = nil
  end
  return { done = true }
end

return sweep
