-- Finding stores. A reference to one is { slot, pattern } for strings or { slot, generation } for a
-- collection; `slot` is set on a Cluster alone.
local names = require('storage.names')
local stores = require('storage.stores')

local call = redis.call
local places = {}

local BUDGET, STORE_COST = 512, 12

function places.placeOf(slot)
  return slot and names.placeOfSlot(slot) or names.PREFIX
end

-- The store, or false if it is gone, or nil if its slot is not stable here.
function places.open(ref)
  local place = places.placeOf(ref.slot)
  if not names.isStable(place) then return nil end
  if ref.pattern then return stores.ofStrings({ pattern = ref.pattern }, place) end
  return stores.ofGeneration(ref.generation, place)
end

-- One short step over the stores from { slot, cursor } up to slot `last`, with the strings of `patterns`.
-- Lists a reference to each store for which describe(store, reference) is true; that may add to the reference.
function places.step(request, describe)
  local slot, cursor, budget = request.slot, request.cursor, BUDGET
  local reply = { found = {} }
  local function add(store, ref)
    budget = budget - (store and STORE_COST or 2)
    if store and describe(store, ref) then reply.found[#reply.found + 1] = ref end
  end
  repeat
    local place = (not slot or call('CLUSTER', 'COUNTKEYSINSLOT', slot) > 0) and places.placeOf(slot)
    if place and names.isStable(place) then
      for _, pattern in ipairs(cursor == '0' and request.patterns or {}) do
        add(stores.ofStrings({ pattern = pattern }, place), { slot = slot, pattern = pattern })
      end
      local page = call('SSCAN', names.roll(place), cursor, 'COUNT', 32)
      for _, generation in ipairs(page[2]) do
        add(stores.ofGeneration(generation, place), { slot = slot, generation = generation })
      end
      cursor, budget = page[1], budget - 3
    else
      cursor, reply.unstable = '0', reply.unstable or place and true
    end
    budget = budget - 1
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
    return true
  end)
end

return places
