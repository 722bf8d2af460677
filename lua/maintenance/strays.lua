-- Physical keys and heads that no store accounts for. Each is judged within one call, never from a scan alone.
local aside = require('storage.aside')
local bitmaps = require('storage.bitmaps')
local errors = require('common.errors')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, match = redis.call, string.match
local strays = {}

local MAX_KEYS_LISTED = 256

-- The store, or false. The shards of one whose manifest is lost are strays, but any other error leaves that open.
local function storeOf(generation, place)
  local function unlessLost(store)
    if errors.isError(store) and not errors.is(store, errors.LOST_MANIFEST) then error(store) end
    return not errors.isError(store) and store
  end
  for _, namespace in ipairs(namespaces.list) do
    local store = unlessLost(errors.attempt(stores.ofStrings, namespace, place))
    if store and store.state.generation == generation then return store end
  end
  return unlessLost(errors.attempt(stores.ofGeneration, generation, place))
end

local function isPartOf(store, key, suffix)
  local state = store.state
  if suffix == 'r' then return state.kind ~= 'strings' end
  if segmentKeys.isSegmented(store) then return segmentKeys.includes(store, suffix) end
  local id, index = match(suffix, '^([axiles])(%d+)$')
  if id then return state.lanes[id] and tonumber(index) < state.lanes[id].shards end
  local sheet = pages.sheetOf(store, tonumber(match(suffix, '^[pd](%d+)') or ''))
  local layout = state.kind == 'bitmap' and bitmaps.layoutOf(store) or sheet and pages.namesOf(store, sheet)
  local number = match(suffix, '%d+$')
  if not layout or key == layout.directory then return layout end
  return number and key == layout.stem .. number and call('ZSCORE', layout.directory, number)
end

-- Nil for a sound key, or else 'stray', 'unregistered' (a manifest of small keys), 'unlisted' (a manifest of a
-- collection, with its place), 'dangling' (a head) or 'aside' (the hash of values that were set aside).
function strays.verdictOn(key)
  local place = names.placeOf(key)
  if not names.isStable(place) or call('EXISTS', key) == 0 then return nil end
  if not names.isPhysical(key) then
    local kind = call('TYPE', key).ok
    local looksLikeHead = heads.generationOf(key, kind) and heads.isBare(key)
    return looksLikeHead and not heads.storeOf(key, kind) and 'dangling' or nil
  end
  if key == names.REGISTRY or key == names.REGISTRY_COPY or key == names.collections(place) then return nil end
  if key == names.aside(place) then return 'aside', place end
  local rest = string.sub(key, 1, #place) == place and string.gsub(string.sub(key, #place + 1), '^copy:', '') or ''
  if rest == 'codings' or rest == 'draft' then return nil end
  if string.find(rest, '^n:') then return not namespaces.byPattern[string.sub(rest, 3)] and 'unregistered' or nil end
  local generation, suffix = string.sub(rest, 1, 10), string.sub(rest, 11)
  local store = storeOf(generation, place)
  if store and suffix == '' then
    return call('SISMEMBER', names.collections(place), generation) == 0 and 'unlisted' or nil, place
  end
  return not (store and isPartOf(store, key, suffix)) and 'stray' or nil
end

-- { cursor, heads }: one step of a scan over physical keys, or over the keys of type `heads`.
function strays.scan(request)
  local cursor, budget, found = request.cursor, 300, {}
  local filter = request.heads and { 'TYPE', request.heads } or { 'MATCH', names.PREFIX .. '*' }
  repeat
    local page = call('SCAN', cursor, 'COUNT', 40, unpack(filter))
    for _, key in ipairs(page[2]) do
      local readable, verdict, place = pcall(strays.verdictOn, key)
      local stray = verdict and { key = key, verdict = readable and verdict or 'unreadable' }
      if verdict == 'aside' then stray.count, stray.keys = aside.count(place), aside.keysIn(place, MAX_KEYS_LISTED) end
      found[#found + 1] = stray or nil
    end
    cursor, budget = page[1], budget - 10 - #page[2] * (upstream.settings.clustered and 4 or 1)
  until cursor == '0' or budget <= 0
  return { cursor = cursor, found = found }
end

-- { slot, last }: one step of a search for copies of the codings that a Cluster's primary does not use.
function strays.spareCodings(request)
  local slots, last = {}, math.min(request.last, request.slot + 255)
  for slot = request.slot, last do
    local isSpare = slot ~= upstream.settings.firstSlot and slot ~= upstream.settings.lastSlot
      and call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0 and slot ~= names.slotOf(names.REGISTRY)
    -- Redis may have evicted either key of the pair.
    local found = isSpare and redis.pcall('EXISTS', names.codings(slot), names.copyOf(names.codings(slot)))
    if found == 1 or found == 2 then slots[#slots + 1] = slot end
  end
  return { slots = slots, next = last + 1 }
end

-- { key }: lists a collection again, or deletes a key that eviction has left leading nowhere.
function strays.mend(request)
  local verdict, place = strays.verdictOn(request.key)
  if verdict == 'unlisted' then call('SADD', names.collections(place), string.sub(request.key, #place + 1)) end
  if verdict == 'stray' or verdict == 'dangling' then garbage.deleteStray(request.key) end
end

-- { key }: deletes a manifest whose namespace is not registered, if Redis may have evicted the registry and its copy.
function strays.dropUnregistered(request)
  if strays.verdictOn(request.key) == 'unregistered' then garbage.deleteStray(request.key) end
end

return strays
