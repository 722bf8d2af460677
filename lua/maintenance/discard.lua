-- For `shardlet discard`, by which the operator gives up what was set aside, and what cannot be read any more.
local errors = require('common.errors')
local gaps = require('maintenance.gaps')
local garbage = require('storage.garbage')
local names = require('storage.names')
local places = require('maintenance.places')
local segmentKeys = require('storage.segment_keys')
local strays = require('maintenance.strays')
local sweep = require('maintenance.sweep')

local discard = {}

-- { store }: one step on a big key's store that has no head, or on a store that has lost its manifest or other parts.
function discard.store(request)
  local store, place = errors.attempt(places.need, request), places.placeOf(request.slot)
  if not store or errors.is(store, errors.LOST_MANIFEST) then
    garbage.deleteUnreadable(request.pattern and names.strings(request, place) or place .. request.generation, place, true)
    return { done = true }
  end
  if errors.isError(store) then return store end
  if places.isOrphan(store) then return { done = garbage.discardOrphan(store, sweep.SLICE) } end
  if store.state.lacksParts or segmentKeys.lacksAny(store) then gaps.giveUp(store) end
  return { done = true }
end

-- { key }: a key that strays.scan has found.
function discard.stray(request)
  local verdict = strays.verdictOn(request.key)
  if verdict == 'aside' or verdict == 'stray' or verdict == 'dangling' then garbage.deleteStray(request.key, true) end
end

return discard
