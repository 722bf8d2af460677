-- The one place that deletes stored data without moving it elsewhere. It needs a reason: a client's command has
-- discarded the data, it has expired, Redis was allowed to evict it, or the operator has asked for it.
-- That a head is absent is no reason, as it may have been migrated alone and come back. Such a store is set aside:
-- it stays as it is, and is counted and reported.
local aside = require('storage.aside')
local bitmaps = require('storage.bitmaps')
local clock = require('common.clock')
local context = require('context')
local drain = require('storage.drain')
local errors = require('common.errors')
local events = require('storage.events')
local glob = require('glob')
local lanes = require('storage.lanes')
local names = require('storage.names')
local pages = require('storage.pages')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call

-- `mayHaveStrays`: eviction may have left keys that nothing leads to, so the repair should have them searched for.
-- Nothing is known of the time before this library.
-- `discards` counts the times that the sweeper was left a big key to free, or may have been. It looks as soon as that rises.
local garbage = { mayHaveStrays = true, discards = 0 }

-- A client's command does this much of the work at once, and leaves the rest to the sweeper.
local INLINE_BUDGET, PAGE_COST, SHARD_COST = 256, 4, 2

-- The generations that garbage.expose could not mark in Redis, because its call might not write.
local exposed = {}

-- Call when a head is left in place for a client's command that Redis runs itself, and that may delete or replace it.
-- If the head is gone afterwards, that command has discarded it.
function garbage.expose(store, mayWrite)
  garbage.discards = garbage.discards + 1
  if mayWrite then store.state.exposed = true else exposed[store.state.generation] = true end
end

function garbage.isExposed(store)
  return store.state.exposed or exposed[store.state.generation]
end

-- Call once no such command can still run, if the head is still there.
function garbage.cover(store)
  store.state.exposed, exposed[store.state.generation] = nil, nil
end

local straysAreEvictedUntil = 0

-- Call when Redis has left an allkeys policy under which it evicted keys. For as long as a search takes, a key that leads
-- nowhere or a head that is absent is still put down to that policy.
function garbage.expectEvictedStrays(searchMs)
  straysAreEvictedUntil, garbage.discards = clock.now() + searchMs, garbage.discards + 1
end

function garbage.mayHaveEvictedAny()
  return upstream.settings.eviction == 'all' or clock.now() < straysAreEvictedUntil
end

-- Why the store of a big key whose head is absent may be deleted, or nil if it must be set aside.
function garbage.reasonFor(store)
  local state, eviction = store.state, upstream.settings.eviction
  if state.discarded or garbage.isExposed(store) then return 'discarded' end
  if state.expiresAt and state.expiresAt <= clock.now() then return 'expired' end
  if garbage.mayHaveEvictedAny() or eviction == 'volatile' and state.expiresAt then return 'evicted' end
  local hasLayout = next(state.lanes) or state.sheets[1] or (state.lastId or 0) > 0
  if not hasLayout and call('EXISTS', store.remainder, bitmaps.layoutOf(store).directory) == 0 then return 'empty' end
end

local function deletePages(layout, budget)
  local number = pages.next(layout, 0)
  while number and budget > 0 do
    pages.delete(layout, number)
    number, budget = pages.next(layout, 0), budget - PAGE_COST
  end
  return budget
end

-- Deletes some of a sorted set's index, which can be made anew from its segments. Returns what is left of the budget.
function garbage.deleteIndex(store, budget)
  local state = store.state
  while (state.buckets or 0) > 0 and budget > 0 do
    call('DEL', segmentKeys.bucketOf(store, state.buckets - 1))
    state.buckets, budget = state.buckets - 1, budget - 1
  end
  return budget
end

local function deleteSegments(store, budget)
  local state = store.state
  budget = garbage.deleteIndex(store, budget)
  while state.lastId > 0 and budget > 0 do
    call('DEL', segmentKeys.keyOf(store, state.lastId))
    state.lastId, budget = state.lastId - 1, budget - 1
  end
  return budget
end

-- Deletes some of a big key's store, whose head must be absent, if there is a reason to. Returns whether the store
-- needs no more work: it is all gone, or it is set aside.
function garbage.collect(store, budget)
  local state = store.state
  if not garbage.reasonFor(store) then return true end
  if context.heads[state.owner] == store then context.heads[state.owner] = nil end
  state.discarded = true
  garbage.cover(store)
  call('UNLINK', store.remainder)
  if state.kind == 'bitmap' then budget = deletePages(bitmaps.layoutOf(store), budget) end
  if segmentKeys.isSegmented(store) then budget = deleteSegments(store, budget) end
  for _, sheet in ipairs(state.sheets) do budget = deletePages(pages.namesOf(store, sheet), budget) end
  for _, lane in pairs(state.lanes) do
    while lane.shards > 0 and budget > 0 do
      call('DEL', lanes.keyOf(store, lane, lane.shards - 1))
      lane.shards, budget = lane.shards - 1, budget - SHARD_COST
    end
  end
  if budget > 0 then stores.delete(store) end
  return budget > 0
end

-- Call when this very call has seen a big key's head go: a client's command has deleted or replaced it, or the key
-- has become plain. That cannot be taken back, so it raises no error: the sweeper frees whatever this could not.
function garbage.discard(store)
  store.state.discarded = true
  if errors.attempt(garbage.collect, store, INLINE_BUDGET) ~= true then garbage.discards = garbage.discards + 1 end
end

-- Call when the operator has given up a store that has no head. Returns whether it is all gone.
function garbage.discardOrphan(store, budget)
  store.state.discarded = true
  return garbage.collect(store, budget)
end

-- The generations of the big keys that have lost a part to eviction, and whose heads are still there.
local partlyEvicted = {}

-- Call when Redis has taken a part of a big key. The key then stays gone, even if the policy changes before its rest does.
function garbage.noteEvicted(generation)
  assert(upstream.settings.eviction == 'all' or partlyEvicted[generation])
  partlyEvicted[generation] = true
end

function garbage.isEvicted(generation)
  return partlyEvicted[generation]
end

-- Finishes the eviction of such a key. If the part was the manifest, `store` is false and the head gives the generation.
function garbage.evict(key, store, generation)
  generation = generation or store.state.generation
  garbage.noteEvicted(generation)
  events.muted(key, function() call('DEL', key) end)
  partlyEvicted[generation] = nil
  events.announce(key, 'evicted', 'e')
  -- Without a manifest or a directory, the other parts cannot be named.
  garbage.mayHaveStrays = true
  if store then garbage.discard(store) end
end

-- Whether Redis's own maxmemory-policy could evict a key. Only then may Shardlet evict it.
function garbage.mayEvict(policy, hasExpiry)
  return string.find(policy, '^allkeys') or hasExpiry and string.find(policy, '^volatile')
end

-- Deletes one of a key's values that were set aside, after the operator has seen it and has kept another.
function garbage.deleteAside(key, id)
  call('HDEL', names.aside(names.placeOf(key)), id .. key)
end

-- Deletes a store of small keys that should be empty by now. A count can be wrong, so the shards are read, and what
-- they still hold is set aside. Returns whether it is done.
function garbage.deleteEmptied(store, budget)
  local _, prefix = glob.compile(store.state.owner)
  local done = drain.step(store, budget or INLINE_BUDGET, { write = function(drained)
    for _, entry in ipairs(drained) do aside.keep(prefix .. entry.field, entry.value, entry.expiresAt) end
  end })
  if done then stores.delete(store) end
  return done
end

-- Deletes a key that leads nowhere, or to data that cannot be read. Only an allkeys policy accounts for such a key,
-- so under any other it stays until the operator gives it up. Returns whether it is gone.
function garbage.deleteStray(key, isGivenUp)
  if not isGivenUp and not garbage.mayHaveEvictedAny() then return false end
  call('UNLINK', key)
  return true
end

-- As garbage.deleteStray, for the manifest of a store that cannot be read. Its shards are then strays.
function garbage.deleteUnreadable(manifest, place, isGivenUp)
  if not garbage.deleteStray(manifest, isGivenUp) then return false end
  stores.unlist(manifest, place)
  garbage.mayHaveStrays = true
  return true
end

return garbage
