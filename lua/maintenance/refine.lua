-- Steps that change how a store keeps its entries: its symbol table and the number of its shards.
-- Each answers { changed, next }, or { wait } while a client scans, or { pinned } while a client needs the key plain,
-- or nothing if the store is out of reach.
local bitmaps = require('storage.bitmaps')
local coding = require('storage.coding')
local collections = require('storage.collections')
local drain = require('storage.drain')
local entries = require('storage.entries')
local garbage = require('storage.garbage')
local introspection = require('common.introspection')
local keys = require('storage.keys')
local lanes = require('storage.lanes')
local moves = require('storage.moves')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local pinned = require('storage.pinned')
local places = require('maintenance.places')
local remainders = require('storage.remainders')
local scans = require('entry.scans')
local stores = require('storage.stores')
local stubs = require('storage.stubs')
local upstream = require('upstream')
local walk = require('storage.walk')

local call = redis.call
local refine = { WAIT = { wait = true }, PINNED = { pinned = true } }

local TIGHT_FILL, BUDGET = 0.95, 128
-- A slot's store costs more than this many plain keys.
local TOO_FEW_FOR_A_SLOT = 3
-- Until this many entries have been added, a shard is unlikely to have outgrown its compact encoding.
local LEAST_LOOSENING_CHURN = 32

-- In the background, a key that a command has just needed plain stays so.
function refine.mayPack(key, request)
  return collections.mayPack(namespaces.of(key), key) and not (request.background and collections.isKeptPlain(key))
end

-- The reply of a step that may not pack a key. A pin will go, and so is worth coming back for.
function refine.refusalFor(key)
  return pinned.plain[key] and refine.PINNED or nil
end

-- Takes up again a store whose unpacking was given up.
function refine.resume(store)
  -- Even assigning nil can reorder a table, and the state would then be written for nothing.
  if store.state.draining then store.state.draining = nil end
end

-- A collection that has too few packed entries turns plain.
function refine.settle(store)
  local state = store.state
  local mayBeSmall = state.kind == 'hash' or state.kind == 'set' or state.count == 0
  if mayBeSmall and collections.isOwned(store) then collections.written(store) end
end

-- Makes a call of run(store, request). A step that `movesBack` entries takes them to a part of the store that a client's
-- scan may have passed already, so it waits for scans to end.
function refine.step(movesBack, run)
  return function(request)
    local store = places.open(request)
    if not store then return end
    local owner = store.state.owner
    if store.state.kind == 'strings' then
      if not (namespaces.byPattern[owner] or {}).packing then return end
    elseif not collections.isOwned(store) then
      return
    elseif not refine.mayPack(owner, request) then
      return refine.refusalFor(owner)
    end
    if movesBack and scans.areUnderWay() then return refine.WAIT end
    refine.resume(store)
    local reply = run(store, request)
    refine.settle(store)
    return reply
  end
end

function refine.noteMove(store)
  store.state.moves = store.state.moves + 1
end

local function keyOf(store, field)
  return namespaces.byPattern[store.state.owner].prefix .. field
end

-- Writes an entry again, plain if it no longer fits.
function refine.rewrite(store, field, value, expiresAt)
  if store.state.kind == 'strings' then return keys.rewrite(store, keyOf(store, field), field, nil, value, expiresAt) end
  if not entries.put(store, field, nil, value) then remainders.put(store, field, nil, value) end
end

-- Makes { id, bytes }, or no table, the current one. The one before stays until recode.lua has been through the store.
function refine.install(store, symbols)
  local state = store.state
  local slot = symbols and (state.tables[1] and 2 or 1)
  if slot then
    call('HSET', store.key, 'table' .. slot, symbols.bytes)
    state.tables[slot] = symbols.id
  end
  state.recodeAt = (state.tableSlot or stores.count(store) > 0) and 0 or nil
  state.tableSlot = slot
  stores.save(store)
end

-- { table, replaces }: with the table that the store already has, only starts a walk.
refine.setTable = refine.step(false, function(store, request)
  local state = store.state
  if state.recodeAt or state.tables[state.tableSlot or 0] ~= request.replaces then return end
  if request.replaces == (request.table or {}).id then
    state.recodeAt = 0
  else
    refine.install(store, request.table)
  end
  return { changed = 1, next = state.recodeAt }
end)

-- Ends a walk. No value needs any table but the current one by now.
function refine.dropOldTable(store)
  local state, fields = store.state, {}
  local before, recodeAt, after = state.tables, state.recodeAt, {}
  for slot = 1, 2 do
    if slot == state.tableSlot then after[slot] = before[slot] else fields[#fields + 1] = 'table' .. slot end
  end
  moves.run({
    point = function(isNew) state.tables, state.recodeAt = isNew and after or before, not isNew and recodeAt or nil end,
    remove = function() call('HDEL', store.key, unpack(fields)) end,
  }, store)
end

local function isLoose(store, lane, index)
  return lane.id ~= 's' and introspection.encodingOf(lanes.nameOf(store, lane, index)) == 'hashtable'
end

-- { from }: removes the stubs of keys that have been deleted since they were unpacked. Shards merge as they empty,
-- so it goes by the positions of a walk, which that does not disturb.
refine.weedStubs = refine.step(false, function(store, request)
  local position, budget = request.from, BUDGET
  while position < walk.END and lanes.occupied(store, 's') do
    if budget <= 0 then return { next = position } end
    local lane = store.state.lanes.s
    local index, _, last = walk.shardAt(store, lane, position)
    local fields = lanes.readShard(store, lane, index)
    for _, stored in ipairs(fields) do
      local field = coding.decodeField(stored)
      if call('EXISTS', keyOf(store, field)) == 0 then stubs.remove(store, field) end
    end
    position, budget = last, budget - 1 - #fields
  end
end)

local function isTooSmallForSlot(store)
  local state = store.state
  return upstream.settings.clustered and state.kind == 'strings' and not state.hasRecords
    and stores.count(store) <= TOO_FEW_FOR_A_SLOT
end

-- Whether refine.tighten is likely to find work. It goes by the state alone.
function refine.isSlack(store)
  for _, lane in pairs(store.state.lanes) do
    if lanes.needsResize(store, lane, TIGHT_FILL) then return true end
  end
  return store.state.churn >= LEAST_LOOSENING_CHURN or isTooSmallForSlot(store)
end

-- { from }: merges shards, and then from that index on rebuilds the shards that have become hash tables.
refine.tighten = refine.step(false, function(store, request)
  local state, index, changed, budget = store.state, request.from, 0, BUDGET
  if isTooSmallForSlot(store) then
    local done = drain.step(store, BUDGET, keys.asPlain(keyOf(store, '')))
    if done and garbage.deleteEmptied(store) then return { changed = 1 } end
    refine.resume(store)
  end
  for _, lane in pairs(state.lanes) do
    while budget > 0 and lanes.resize(store, lane, TIGHT_FILL) do
      changed, budget = changed + 1, budget - 4 - math.min(60, lane.fields / lane.shards)
    end
  end
  while budget > 0 do
    local more = false
    for _, lane in pairs(state.lanes) do
      more = more or index < lane.shards
      if index < lane.shards and isLoose(store, lane, index) then
        lanes.rebuild(store, lane, index)
        changed, budget = changed + (isLoose(store, lane, index) and 0 or 1), budget - 64
      end
    end
    if not more then
      state.churn = 0
      return { changed = changed }
    end
    index, budget = index + 1, budget - 1
  end
  return { changed = changed, next = index }
end)

-- { from }: pages what is left of a bitmap's remainder, and then drops the pages that are all zero.
refine.bitmap = refine.step(false, function(store, request)
  if store.state.unpaged > 0 then
    bitmaps.absorb(store, 64)
    return { changed = 1, next = 0 }
  end
  local layout, number, changed = bitmaps.layoutOf(store), request.from, 0
  for _ = 1, 64 do
    number = pages.next(layout, number)
    if not number then break end
    if call('BITCOUNT', layout.stem .. number) == 0 then
      bitmaps.deletePage(store, number)
      changed = changed + 1
    end
    number = number + 1
  end
  return { changed = changed, next = number }
end)

return refine
