-- Turning a namespace back into plain keys.
local collections = require('storage.collections')
local copies = require('storage.copies')
local drain = require('storage.drain')
local eviction = require('maintenance.eviction')
local gaps = require('maintenance.gaps')
local garbage = require('storage.garbage')
local glob = require('glob')
local introspection = require('common.introspection')
local keys = require('storage.keys')
local names = require('storage.names')
local places = require('maintenance.places')
local refine = require('maintenance.refine')
local stores = require('storage.stores')
local sweep = require('maintenance.sweep')
local upstream = require('upstream')

local eject = {}

-- Patterns whose ejection began here, so that a second run is not taken for a typing mistake.
local begun = {}

function eject.recall(request)
  begun[request.pattern] = begun[request.pattern] or request.begins or nil
  return { begun = begun[request.pattern] }
end

-- { store, namespace, mayEvict }: unpacks a slice of the store if it is in that namespace, or reclaims it if it has no head.
function eject.drain(request)
  local store, pattern = places.need(request), request.namespace
  if store and places.isOrphan(store) then return { done = garbage.collect(store, sweep.SLICE), left = 0 } end
  if not store or places.patternOf(store, { pattern }) ~= pattern then return { done = true, left = 0 } end
  stores.register({ pattern = pattern })
  -- With no proxy running, nothing else would notice a lost shard before its store is gone.
  if not store.state.draining and gaps.needsReview(store) then gaps.review(store) end
  -- Where Lua's garbage counts as used memory, this collects it before Redis would evict more keys to make room for it.
  if request.mayEvict then eviction.lacksRoom() end
  local used, most = introspection.memory()
  -- Clients keep a busy cache full whatever is dropped. Under an allkeys policy Redis then makes the room itself.
  local makesRoom = request.mayEvict and upstream.settings.eviction == 'all'
  if most > 0 and used >= most and not makesRoom then return { full = true } end
  local done
  if request.generation then
    done = collections.unpack(store, sweep.SLICE)
  else
    local _, prefix = glob.compile(pattern)
    refine.noteMove(store)
    done = drain.step(store, sweep.SLICE / 2, keys.asPlain(prefix))
    done = done and garbage.deleteEmptied(store)
  end
  return { done = done, left = done and 0 or stores.count(store) }
end

function eject.unregister(request)
  names.checkStable(names.placeOf(names.REGISTRY))
  copies.remove(names.REGISTRY, request.pattern)
  -- If Redis has evicted the manifest and its copy, the note of them is still there.
  local manifest = names.strings(request, names.PREFIX)
  if not upstream.settings.clustered and not stores.ofStrings(request, names.PREFIX) then
    redis.call('HDEL', names.REGISTRY_COPY, manifest)
  end
end

return eject
