-- Finding stores. A reference to one is { slot, pattern } for small keys or { slot, generation } for a
-- collection; `slot` is set on a Cluster alone.
local aside = require('storage.aside')
local collections = require('storage.collections')
local errors = require('common.errors')
local garbage = require('storage.garbage')
local lists = require('common.lists')
local losses = require('storage.losses')
local names = require('storage.names')
local namespaces = require('namespaces')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')

local call = redis.call
local places = {}

-- A step holds Redis for a millisecond or two. A big key costs more than a slot's small keys, since it has a head too.
local BUDGET, SMALL_KEYS_COST, BIG_KEY_COST, KEYS_LISTED_A_UNIT = 512, 16, 40, 8
local BIG_KEYS_A_PAGE, AFTER = 8, 'after '

function places.placeOf(slot)
  return slot and names.placeOfSlot(slot) or names.PREFIX
end

local function openIn(place, ref)
  if ref.pattern then return stores.ofStrings({ pattern = ref.pattern }, place) end
  return stores.ofGeneration(ref.generation, place)
end

-- The store, or false if it is gone, or nil if its slot is not stable here.
function places.open(ref)
  local place = places.placeOf(ref.slot)
  if not names.isStable(place) then return nil end
  return openIn(place, ref)
end

-- As places.open, but a slot that is not stable is an error.
function places.need(ref)
  return openIn(places.placeOf(ref.slot), ref)
end

-- The pattern that a store belongs to: a served one, or else one of `patterns`.
function places.patternOf(store, patterns)
  local owner = store.state.owner
  if store.state.kind == 'strings' then return owner end
  local namespace = namespaces.of(owner)
  if namespace then return namespace.pattern end
  for _, pattern in ipairs(patterns) do
    if namespaces.compile(pattern)(owner) then return pattern end
  end
end

function places.isOrphan(store)
  return store.state.kind ~= 'strings' and not collections.isOwned(store)
end

-- Whether a store that is an orphan must be kept, since nothing says why its head is absent.
function places.isAside(store)
  return not garbage.reasonFor(store)
end

-- As SSCAN over the generations of a place's big keys. Redis returns a small set whole, whatever the COUNT. Such a set
-- is gone through in order instead, with a cursor that names the last generation that was returned.
local function pageOfBigKeys(place, cursor)
  local after = string.match(cursor, '^' .. AFTER .. '(.*)')
  local page = call('SSCAN', names.collections(place), after and '0' or cursor, 'COUNT', BIG_KEYS_A_PAGE)
  local isWhole = (after or cursor == '0') and page[1] == '0'
  if not isWhole then return page end
  local generations = {}
  table.sort(page[2])
  for _, generation in ipairs(page[2]) do
    if #generations == BIG_KEYS_A_PAGE then return { AFTER .. generations[BIG_KEYS_A_PAGE], generations } end
    if not after or generation > after then generations[#generations + 1] = generation end
  end
  return { '0', generations }
end

-- One short step over the stores from { slot, cursor } up to slot `last`, with the small keys of `patterns`.
-- Lists a reference to each store for which describe(store, reference) is true; that may add to the reference.
-- Also lists the stores that cannot be read, and the slots that are not stable: empty ones too if `thorough`.
-- With `countsAside` it counts the values that were set aside.
function places.step(request, describe)
  local slot, cursor, budget = request.slot, request.cursor, BUDGET
  local reply = { found = {}, broken = {}, skipped = {}, valuesAside = 0 }
  local function visit(place, ref)
    local listedBefore = losses.keysListed
    local store = openIn(place, ref)
    local cost = not store and 2 or ref.pattern and SMALL_KEYS_COST or BIG_KEY_COST
    budget = budget - cost - (losses.keysListed - listedBefore) / KEYS_LISTED_A_UNIT
    if store and ref.pattern then losses.noteStore(store.key, place) end
    ref.codings = {}
    for _, id in pairs(store and store.state.codings or lists.NONE) do table.insert(ref.codings, id) end
    if store and describe(store, ref) then table.insert(reply.found, ref) end
    if not store and ref.generation then return { err = 'its manifest is missing', missing = true } end
  end
  local function add(place, ref)
    local failure = errors.attempt(visit, place, ref)
    if failure then
      ref.problem, ref.missing = failure.err, failure.missing
      ref.isLost = errors.is(failure, errors.LOST_MANIFEST) or nil
      table.insert(reply.broken, ref)
    end
  end
  repeat
    local occupied = not slot or call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0
    local place = (occupied or request.thorough) and places.placeOf(slot)
    if place and not names.isStable(place) then
      cursor = '0'
      table.insert(reply.skipped, slot)
    elseif occupied then
      for _, pattern in ipairs(cursor == '0' and request.patterns or {}) do add(place, { slot = slot, pattern = pattern }) end
      if request.countsAside and cursor == '0' then reply.valuesAside = reply.valuesAside + aside.count(place) end
      local page = pageOfBigKeys(place, cursor)
      for _, generation in ipairs(page[2]) do add(place, { slot = slot, generation = generation }) end
      cursor = page[1]
    else
      cursor = '0'
    end
    budget = budget - (place and 3 or 1)
    if cursor == '0' then
      if not slot or slot == request.last then return reply end
      slot = slot + 1
    end
  until budget <= 0
  reply.next = { slot = slot, cursor = cursor }
  return reply
end

function places.list(request)
  return places.step(request, function(store, ref)
    ref.kind, ref.owner, ref.count = store.state.kind, store.state.owner, stores.count(store)
    ref.hasRecords, ref.lacksParts = store.state.hasRecords, store.state.lacksParts or segmentKeys.seenLacking[ref.generation]
    ref.namespace, ref.orphan = places.patternOf(store, request.patterns), places.isOrphan(store)
    ref.isAside = ref.orphan and places.isAside(store) or nil
    return true
  end)
end

return places
