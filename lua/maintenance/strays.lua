-- Physical keys and heads that no store accounts for. Each is judged within one call, never from a scan alone.
local bitmaps = require('storage.bitmaps')
local heads = require('storage.heads')
local names = require('storage.names')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, match = redis.call, string.match
local strays = {}

local MAX_KEYS_LISTED = 256

local function storeOf(generation, place)
  for _, namespace in ipairs(namespaces.list) do
    local store = stores.ofStrings(namespace, place)
    if store and store.state.generation == generation then return store end
  end
  return stores.ofGeneration(generation, place)
end

local function isPartOf(store, key, suffix)
  local state = store.state
  if suffix == 'r' then return state.kind ~= 'strings' end
  local id, index = match(suffix, '^([axiles])(%d+)$')
  if id then return state.lanes[id] and tonumber(index) < state.lanes[id].shards end
  local sheet = pages.sheetOf(store, tonumber(match(suffix, '^[pd](%d+)') or ''))
  local layout = state.kind == 'bitmap' and bitmaps.layoutOf(store) or sheet and pages.layoutOf(store, sheet)
  local number = match(suffix, '%d+$')
  if not layout or key == layout.directory then return layout end
  return number and key == layout.stem .. number and call('ZSCORE', layout.directory, number)
end

-- Whether a key that names a store holds nothing else.
function strays.isBareHead(key)
  if call('TYPE', key).ok == 'list' then return call('LLEN', key) == 1 end
  return call('XLEN', key) == 0
end

-- Nil for a sound key, or else 'stray', 'unregistered' (a manifest of small keys), 'unlisted' (a manifest of a
-- collection, with its place) or 'dangling' (a head).
local function verdictOn(key)
  local place = names.placeOf(key)
  if not names.isStable(place) or call('EXISTS', key) == 0 then return nil end
  if not names.isPhysical(key) then
    local kind = call('TYPE', key).ok
    local looksLikeHead = heads.generationOf(key, kind) and strays.isBareHead(key)
    return looksLikeHead and not heads.storeOf(key, kind) and 'dangling' or nil
  end
  if key == names.REGISTRY or key == names.collections(place) or key == place .. 'codings' then return nil end
  local rest = string.sub(key, 1, #place) == place and string.sub(key, #place + 1) or ''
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
      local readable, verdict = pcall(verdictOn, key)
      if verdict then found[#found + 1] = { key = key, verdict = readable and verdict or 'unreadable' } end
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
      and call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0 and redis.pcall('EXISTS', names.codings(slot)) == 1
      and slot ~= names.slotOf(names.REGISTRY)
    if isSpare then slots[#slots + 1] = slot end
  end
  return { slots = slots, next = last + 1 }
end

local function slotsWhere(holds)
  return function(request)
    local found = {}
    for _, slot in ipairs(request.slots) do found[#found + 1] = holds(slot) and slot or nil end
    return found
  end
end

-- { slots }: those of the slots that have any key here.
strays.occupiedSlots = slotsWhere(function(slot) return call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0 end)

-- { slots }: those that may have a physical key or a head here. A script cannot ask for a type in another node's slot.
strays.heldSlots = slotsWhere(function(slot)
  local listed = call('CLUSTER', 'GETKEYSINSLOT', slot, MAX_KEYS_LISTED)
  for _, key in ipairs(listed) do
    if names.isPhysical(key) or namespaces.of(key) then return true end
  end
  return #listed == MAX_KEYS_LISTED
end)

-- { key }: deletes a key that leads nowhere, or lists a collection again.
function strays.mend(request)
  local verdict, place = verdictOn(request.key)
  if verdict == 'unlisted' then call('SADD', names.collections(place), string.sub(request.key, #place + 1)) end
  if verdict == 'stray' or verdict == 'dangling' then call('UNLINK', request.key) end
end

return strays
