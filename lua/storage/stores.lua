-- A store holds the small keys of one namespace, or one big key. Its manifest is a hash: the field `state`, the
-- symbol tables and vocabularies that its values need, and the directory of any segments.
local calls = require('common.calls')
local checksums = require('storage.checksums')
local clock = require('common.clock')
local context = require('context')
local copies = require('storage.copies')
local drafts = require('storage.drafts')
local errors = require('common.errors')
local losses = require('storage.losses')
local manifests = require('storage.manifests')
local names = require('storage.names')
local snapshots = require('storage.snapshots')
local states = require('storage.states')
local upstream = require('upstream')

-- `onRestored` is called with each store that had to be read from its copy.
local stores = { FORMAT = 3, onRestored = nil }

-- Parsed stores are cached between calls, by the stored bytes of their state. Those name the generation and change with
-- every save, so bytes that were just read from Redis never lead to a stale store.
local parsed, parsedCount, parsedWeight = {}, 0, 0
-- By generation, the store that was cached last. A script saves states without this cache, so each of its writes would
-- otherwise leave a dead store behind, with its nodes and its table.
local latest = {}
-- The cache's weight is the number of names and words that its stores keep. A large Lua heap slows every call, so the
-- names of shards, which are cheap to build again, get only a small part of it.
local MAX_WEIGHT, MAX_WEIGHT_FOR_NAMES = 131072, 8192
-- A parsed store takes kilobytes.
local MAX_PARSED = 512
-- Taking a snapshot costs more than a save, so it pays only for a store that is written to again and again.
local SAVES_BEFORE_SNAPSHOT = 4

-- Whether the running call may write. If FUNCTION KILL ends the call it stays true, and the next call empties the cache.
local mayChange = false
local openCount, MAX_OPEN_IN_SCRIPT = 0, 16

-- Call when a store keeps so many more words, which count towards the cache's limit.
function stores.remember(weight)
  parsedWeight = parsedWeight + weight
end

-- Keeps the name of a shard or a page in `known`, if the cache has room. Returns the name.
function stores.rememberName(known, index, name)
  if parsedWeight < MAX_WEIGHT_FOR_NAMES then known[index], parsedWeight = name, parsedWeight + 1 end
  return name
end

-- Empties the cache.
function stores.forget()
  parsed, latest, parsedCount, parsedWeight = {}, {}, 0, 0
end

local NO_NAMES = { a = {}, x = {}, i = {}, l = {}, e = {}, s = {} }

-- Makes the table that stands for a store: `key` is its manifest, `base` starts the names of its other keys, `bytes` is
-- its state as Redis has it, and `isKept` says that it is cached. A Cluster has a store of small keys in each slot.
-- Those are too many to cache, and so must be cheap to open.
local function wrap(key, place, state, bytes)
  local base = place .. state.generation
  local store = { key = key, place = place, base = base, remainder = base .. 'r', state = state, bytes = bytes,
    shardNames = NO_NAMES }
  if place ~= names.PREFIX and state.kind == 'strings' then return store end
  if parsedCount >= MAX_PARSED or parsedWeight >= MAX_WEIGHT then stores.forget() end
  local earlier = latest[state.generation]
  if earlier and earlier.bytes then parsed[earlier.bytes] = nil end
  latest[state.generation] = store
  parsedCount, store.isKept, store.shardNames = parsedCount + 1, true, { a = {}, x = {}, i = {}, l = {}, e = {}, s = {} }
  return store
end

local function storedState(key)
  return redis.call('HGET', key, 'state')
end

-- For a manifest whose state is missing or damaged. Returns the store as its copy has it, or false if there is no such
-- store. The manifest is put back by the next change, or by the repair.
local function restore(key, place, isDamaged, ofSmallKeys)
  local copied = ofSmallKeys and place == names.PREFIX and storedState(names.copyOf(key))
  local state = copied and states.decode(copied, key, place)
  if not state then
    if isDamaged or copied or ofSmallKeys and losses.isLost(key, place, storedState) then error(errors.LOST_MANIFEST) end
    return false
  end
  local store = wrap(key, place, state)
  require('storage.recount')(store)
  store.unchanged = states.encode(state)
  if stores.onRestored then stores.onRestored(store) end
  return store
end

local function parse(key, place, stored)
  local state, bytes, isRow = states.decode(stored, key, place)
  if not state then return nil end
  if state.format > stores.FORMAT then errors.refuse('this data has a newer storage format; upgrade Shardlet') end
  local store = wrap(key, place, state, stored)
  -- stores.save compares with `unchanged`. A map may be encoded in another order than it was stored in, so it is encoded
  -- again here if this call or a later one may compare it. A Cluster's row has one order, and is spared that.
  local mayBeCompared = store.isKept or context.inScript or mayChange and not isRow
  store.unchanged = mayBeCompared and states.encode(state) or bytes
  if store.isKept then parsed[stored] = store end
  if manifests.hasCopy(store) then store.copiedFields, store.copiedLanes = manifests.layoutOf(state) end
  return store
end

-- Whether the caller may save states. Redis is asked once in a call.
function stores.maySave(key)
  context.maySave = context.maySave or redis.acl_check_cmd('HSET', key or names.PREFIX, 'state', '')
  return context.maySave
end

-- A call that could write to shards but not save the state would leave the counts wrong, so it must not begin.
local function checkRightToSave(key)
  if not stores.maySave(key) then errors.deny('HSET') end
end

-- The store whose manifest has this key, or false. Raises names.UNSTABLE if its slot is elsewhere or is migrating, and
-- errors.LOST_MANIFEST if there is such a store but it cannot be read.
-- A caller that has just read its state passes that as `stored`.
local function open(key, place, ofSmallKeys, stored)
  local store = context.stores[key]
  if store == nil then
    names.checkStable(place)
    if mayChange and not context.maySave then checkRightToSave(key) end
    stored = stored or redis.call('HGET', key, 'state')
    store = stored and (parsed[stored] or parse(key, place, stored)) or restore(key, place, stored, ofSmallKeys)
    if store and store.isKept then store.hasRemainder, store.tableNoted = nil, nil end
    context.stores[key], openCount = store, openCount + 1
  end
  return store
end

-- Brings the copy of a manifest up to date, if the layout has changed.
local function updateCopy(store)
  local fields, lanes = manifests.layoutOf(store.state)
  if fields == store.copiedFields and lanes == store.copiedLanes then return end
  local isNew = redis.call('HSET', names.copyOf(store.key), 'state', store.bytes) == 1
  if isNew or fields ~= store.copiedFields then
    manifests.copyFields(store)
    redis.call('HSET', names.REGISTRY_COPY, store.key, store.state.generation)
  end
  store.copiedFields, store.copiedLanes = fields, lanes
end

local function writeState(key, stored)
  redis.call('HSET', key, 'state', stored)
end

-- Has another field of the manifest saved in the same command as the state, which must change too. Its bytes are
-- pack(value) as it is by then, or without `pack` the value itself. A value of false deletes it.
function stores.setField(store, field, value, pack)
  if not store.unsaved then store.unsaved, store.packers = {}, {} end
  store.unsaved[field], store.packers[field] = value, pack
end

function stores.unsavedField(store, field)
  return store.unsaved and store.unsaved[field]
end

local function writeWithFields(store, stored)
  local words, deleted = {}, {}
  for field, value in pairs(store.unsaved) do
    local pack = store.packers[field]
    if value then words[#words + 1], words[#words + 2] = field, pack and pack(value) or value end
    if not value then deleted[#deleted + 1] = field end
  end
  words[#words + 1], words[#words + 2] = 'state', stored
  calls.callWith('HSET', store.key, words)
  store.unsaved = nil
  -- Nothing leads to these any more, so the save must not fail for them.
  if deleted[1] then errors.attempt(errors.twice, calls.callWith, 'HDEL', store.key, deleted) end
end

-- Returns whether it wrote.
local function writeIfDifferent(store)
  local state = store.state
  local bytes, isRow = states.encode(state)
  if bytes == store.unchanged then return end
  -- The cache must not give the new state for the old bytes, even if the write fails.
  if store.bytes then parsed[store.bytes] = nil end
  if state.format ~= stores.FORMAT then
    state.format = stores.FORMAT
    bytes = states.encode(state)
  end
  local stored, most = states.seal(bytes, isRow), upstream.settings.value
  if store.unsaved then writeWithFields(store, stored) else writeState(store.key, stored) end
  -- Only a new hash is compact again. A manifest with a row has no other field, and the save must not fail for this.
  local fitsAgain = isRow and #stored <= most and #(store.bytes or '') > most
  if fitsAgain then errors.attempt(drafts.replace, store.key, store.place, writeState, stored) end
  store.bytes, store.unchanged = stored, bytes
  if store.isKept then parsed[stored] = store end
  return true
end

-- Writes a store's state if it differs from what Redis has. The end of the call does that by itself. Call this only
-- where the next write would otherwise put data where the saved state does not lead.
function stores.save(store)
  local snapshot = store.snapshot
  local changed = snapshot and snapshots.whatChanged(snapshot)
  if changed == 'nothing' then return end
  -- A snapshot stands for what Redis has, so none may be left if the write fails.
  store.snapshot = nil
  local copyMayLag = writeIfDifferent(store) and changed ~= 'counts' and manifests.hasCopy(store)
  -- The write has been made, so it must not fail for the sake of the copy. The repair finds one that is out of date.
  if copyMayLag and errors.attempt(updateCopy, store) then return end
  if not store.isKept or context.inScript then return end
  store.saves = changed and 0 or (store.saves or 0) + 1
  store.snapshot = changed and snapshot or store.saves % SAVES_BEFORE_SNAPSHOT == 0 and snapshots.take(store.state) or nil
end

-- Has the manifest and its copy written anew when the call ends, even if the state has not changed.
function stores.rewrite(store)
  store.unchanged, store.snapshot, store.copiedFields = nil, nil, nil
end

-- Whether an earlier release wrote the state, so that it has no checksum.
function stores.lacksChecksum(store)
  if not store.bytes or checksums.unseal(store.bytes) then return false end
  local bytes, isRow = states.encode(store.state)
  return states.seal(bytes, isRow) ~= bytes
end

-- The state in the copy of a manifest: false if there is none, and nil if it is damaged.
function stores.copiedState(store)
  local stored = storedState(names.copyOf(store.key))
  return stored and (states.decode(stored, store.key, store.place))
end

-- One store that cannot be saved does not keep the others from it.
local function saveOpened()
  local failure
  for _, store in pairs(context.stores) do
    -- Nothing later would make up for a save that fails, so it is tried twice.
    if store and not pcall(stores.save, store) then failure = errors.attempt(stores.save, store) or failure end
  end
  if failure then error(failure) end
end

-- Every call into the engine runs through here, so no other code has to save a state that it has changed.
-- Returns what run(...) does, or the error that it raises. Afterwards each opened store is saved if its state differs.
-- A call that may not write is spared the comparison: it can change a state only on its way to a write that fails.
function stores.saving(mayWrite, run, ...)
  if mayChange then stores.forget() end
  mayChange, errors.wasCaught = mayWrite, false
  local result = errors.attempt(run, ...)
  if mayWrite then
    result = errors.attempt(saveOpened) or result
  elseif errors.wasCaught then
    stores.forget()
  end
  mayChange = false
  -- A script's stores stay open between its commands, and each command would compare them all.
  if context.inScript and openCount > MAX_OPEN_IN_SCRIPT then
    openCount = 0
    context.reset()
  end
  return result
end

-- Saves the opened stores and lets go of them. Call it before the keys that they were read from are swapped for others.
function stores.closeAll()
  if mayChange then saveOpened() end
  context.reset()
end

-- Runs a function in another database, if there is such a one.
function stores.inDatabase(db, run)
  local home = context.db
  if tonumber(db) == home then return run() end
  stores.closeAll()
  if errors.isError(redis.pcall('SELECT', db)) then return end
  context.db = tonumber(db)
  local failure = errors.attempt(run)
  failure = errors.attempt(stores.closeAll) or failure
  context.reset()
  context.db = home
  redis.call('SELECT', home)
  if failure then error(failure) end
end

-- A name that no earlier store or session has had.
function stores.freshName(owner)
  local time = redis.call('TIME')
  return string.sub(redis.sha1hex(time[1] .. time[2] .. math.random() .. owner), 1, 10)
end

-- The store of a namespace's small keys in a place, or false.
function stores.ofStrings(namespace, place)
  local key = place == names.PREFIX and namespace.manifest or names.strings(namespace, place)
  return context.stores[key] or open(key, place, true)
end

-- The row in hand, which also stands for its store, its state and its lane.
local row = { shardNames = NO_NAMES }
row.state = row

-- For storage.rows. Runs change(row, ...) on a Cluster's store of small keys without opening it. `change` returns whether
-- it has done its work, which is the result here too, and whether the row has changed and must be saved. If the work
-- is not done, as for a store that states.peek does not read, the store is open afterwards.
function stores.changeRow(namespace, place, change, ...)
  local key = names.strings(namespace, place)
  if context.stores[key] ~= nil then return false end
  names.checkStable(place)
  if not context.maySave then checkRightToSave(key) end
  local stored, isDone, hasChanged = storedState(key), false, false
  if stored and states.peek(stored, row) and row.format <= stores.FORMAT then
    row.base, row.format = place .. row.generation, stores.FORMAT
    isDone, hasChanged = change(row, ...)
  end
  if hasChanged then errors.twice(writeState, key, states.sealPeeked(row)) end
  if not isDone then open(key, place, true, stored) end
  return isDone
end

-- The store of a collection by its generation, or false.
function stores.ofGeneration(generation, place)
  return open(place .. generation, place)
end

-- Records that this database holds packed data of a namespace, so that no config can hide it.
-- On a Cluster the registry is in another slot, and the proxies write it.
function stores.register(namespace)
  if not upstream.settings.clustered then copies.put(names.REGISTRY, namespace.pattern, tostring(stores.FORMAT)) end
end

-- `kind` is 'strings' (the owner is the namespace), or else 'hash', 'set', 'bitmap', 'list' or 'zset' (it is the key).
function stores.create(kind, owner, namespace, place)
  names.checkStable(place)
  local generation = stores.freshName(owner)
  local key = kind == 'strings' and names.strings(namespace, place) or place .. generation
  local epoch = clock.now()
  checkRightToSave(key)
  stores.register(namespace)
  if kind ~= 'strings' and redis.call('SADD', names.collections(place), generation) == 0 then
    return stores.create(kind, owner, namespace, place)
  end
  if kind == 'strings' then losses.noteStore(key, place) end
  local store = wrap(key, place, { format = stores.FORMAT, generation = generation, kind = kind, owner = owner,
    epoch = epoch, moves = 0, churn = 0, lanes = {}, sheets = {}, tables = {} })
  context.stores[key] = store
  return store
end

-- Removes what tells of a manifest that is being deleted: its copy, or its entry in the list of collections.
function stores.unlist(key, place)
  local name = string.sub(key, #place + 1)
  local isOfSmallKeys = string.find(name, '^n:')
  -- If this fails, the store is still open, and is saved with the note that it was discarded.
  if not isOfSmallKeys then redis.call('SREM', names.collections(place), name) end
  context.stores[key] = false
  if isOfSmallKeys and place == names.PREFIX then
    redis.call('DEL', names.copyOf(key))
    redis.call('HDEL', names.REGISTRY_COPY, key)
  end
end

-- Deletes the manifest, for storage.garbage. The shards, pages and remainder must be gone.
function stores.delete(store)
  errors.twice(stores.unlist, store.key, store.place)
  if store.bytes then parsed[store.bytes] = nil end
  errors.twice(redis.call, 'DEL', store.key)
end

-- Entries in shards, pages and segments, those that have expired but are not yet swept included.
function stores.count(store)
  local count = store.state.count or 0
  for id, lane in pairs(store.state.lanes) do count = count + (id == 's' and 0 or lane.count) end
  for _, sheet in ipairs(store.state.sheets) do count = count + sheet.count end
  return count
end

return stores
