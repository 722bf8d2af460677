-- Compares what many keys depend on with its copy, and puts back whichever of the two is lost or damaged.
-- Data of an earlier release gets its copies in the same way.
local checksums = require('storage.checksums')
local clock = require('common.clock')
local context = require('context')
local copies = require('storage.copies')
local errors = require('common.errors')
local garbage = require('storage.garbage')
local keys = require('storage.keys')
local lists = require('common.lists')
local manifests = require('storage.manifests')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')
local upstream = require('upstream')
local wholeness = require('storage.wholeness')

local call = redis.call
local repair = {}

-- Any eviction may have taken a key that has no copy and that others hang on. A search for those reads every key's name,
-- so the rest between two grows with their number.
local REST_A_KEY_MS, LEAST_REST_MS, LONGEST_REST_MS = 0.3, 1000, 300000
-- A search of a few keys still waits for its turn among the background jobs.
local SEARCH_MS = 10000
local searched = { at = 0, evicted = '0' }
-- The policy has been allkeys since the last search began.
local couldEvictAny = false

-- Every round sees whether a coding or a vocabulary is missing. To see whether it was altered takes a checksum of many
-- kilobytes, so each is read in only one round of this many, unless a round is thorough.
local ROUNDS = 30
local round = 0

-- Of the running call.
local mends, isThorough, findings, turn

local function hasTurn()
  turn = turn + 1
  return isThorough or turn % ROUNDS == 0
end

-- `outcome` is 'restored' (from the copy), 'copied' (the copy was missing or behind), or, where neither is any good,
-- 'evicted' or 'lost'.
local function note(what, outcome, pattern, db)
  db = db or context.db
  local name = db .. what .. outcome .. (pattern or '')
  findings[name] = { db = db, what = what, outcome = outcome, pattern = pattern }
end

-- A client's write may put a manifest back before the repair sees that it is missing. It must be logged all the same.
local restoredEarlier = {}

function stores.onRestored(store)
  restoredEarlier[context.db .. store.key] = { db = context.db, pattern = store.state.owner }
end

local function repairField(what, key, field)
  local copy = names.copyOf(key)
  if not hasTurn() and call('HEXISTS', key, field) + call('HEXISTS', copy, field) == 2 then return end
  local own = call('HGET', key, field)
  if own and call('HGET', copy, field) == checksums.seal(own, field) then return end
  local value = copies.get(key, field)
  note(what, not value and 'lost' or own == value and 'copied' or 'restored')
  if value and mends then copies.put(key, field, value) end
end

local function repairHash(what, key)
  for field in pairs(copies.fieldsOf(key)) do repairField(what, key, field) end
end

local function isCopyCurrent(store)
  local copied = stores.copiedState(store)
  return copied and table.concat({ manifests.layoutOf(copied) }) == table.concat({ manifests.layoutOf(store.state) })
    and call('HGET', names.REGISTRY_COPY, store.key) == store.state.generation
end

local function repairManifest(store)
  local outcome = not store.bytes and 'restored' or not isCopyCurrent(store) and 'copied'
  local copy = names.copyOf(store.key)
  for field, id in pairs(manifests.fieldsOf(store.state)) do
    if hasTurn() or call('HEXISTS', store.key, field) + call('HEXISTS', copy, field) < 2 then
      local own, copied = manifests.intact(store.key, field, id), manifests.intact(copy, field, id)
      if not own and not copied then note('manifest', 'lost', store.state.owner) end
      outcome = copied and not own and 'restored' or outcome or own and not copied and 'copied'
    end
  end
  if not outcome then return end
  note('manifest', outcome, store.state.owner)
  if mends then stores.rewrite(store) end
end

-- Whether Redis has evicted, together with its copy, something that a namespace's packed keys cannot be read without.
local function isEvicted(store, manifest)
  if upstream.settings.eviction ~= 'all' then return false end
  if not store then return call('HEXISTS', names.REGISTRY_COPY, manifest) == 1 end
  local codings = names.codings()
  for _, id in pairs(store.state.codings or lists.NONE) do
    if call('HEXISTS', codings, id) + call('HEXISTS', names.copyOf(codings), id) == 0 then return true end
  end
end

local function repairNamespace(namespace)
  local store, manifest = errors.attempt(stores.ofStrings, namespace, names.PREFIX), names.strings(namespace, names.PREFIX)
  if errors.isError(store) then return errors.is(store, errors.LOST_MANIFEST) and note('manifest', 'lost', namespace.pattern) end
  if isEvicted(store, manifest) then
    -- Without the manifest they are missing keys from this instant, and their shards are strays.
    note('manifest', 'evicted', namespace.pattern)
    if mends then garbage.deleteUnreadable(manifest, names.PREFIX) end
  elseif store then
    repairManifest(store)
    if call('HEXISTS', names.REGISTRY, namespace.pattern) == 1 then return end
    note('registry', 'restored')
    if mends then stores.register(namespace) end
  end
end

-- A Cluster's manifests have no copy.
local function repairDatabase()
  local settings, registrySlot = upstream.settings, upstream.settings.clustered and names.slotOf(names.REGISTRY) or nil
  if names.isStable(names.placeOf(names.REGISTRY)) then
    repairHash('registry', names.REGISTRY)
    repairHash('codings', names.codings(registrySlot))
  end
  for _, slot in ipairs(settings.clustered and { settings.firstSlot, settings.lastSlot } or lists.NONE) do
    if names.isStable(names.placeOfSlot(slot)) then repairHash('codings', names.codings(slot)) end
  end
  if settings.clustered then return end
  for _, namespace in ipairs(namespaces.list) do errors.attempt(repairNamespace, namespace) end
end

local function goOver(request, mayWrite)
  mends, isThorough, findings, turn = mayWrite, request.isThorough, {}, round
  for db in string.gmatch(call('INFO', 'keyspace'), '\ndb(%d+):') do stores.inDatabase(db, repairDatabase) end
  for name, earlier in pairs(restoredEarlier) do
    -- A check that is thorough is verify's, which asks only what is wrong now.
    if mayWrite or not isThorough then note('manifest', 'restored', earlier.pattern, earlier.db) end
    if mayWrite then restoredEarlier[name] = nil end
  end
  local listed = {}
  for _, finding in pairs(findings) do listed[#listed + 1] = finding end
  return listed
end

-- Also returns Redis's count of evicted keys, and a time in which a search can be expected to end.
local function isSearchDue()
  local evictsAny = upstream.settings.eviction == 'all'
  couldEvictAny = couldEvictAny or evictsAny
  if not couldEvictAny then return false end
  local info, size = call('INFO', 'keyspace', 'stats'), 0
  local evicted = string.match(info, '\nevicted_keys:(%d+)')
  for count in string.gmatch(info, '\ndb%d+:keys=(%d+)') do size = size + count end
  local restMs = math.min(math.max(size * REST_A_KEY_MS, LEAST_REST_MS), LONGEST_REST_MS)
  local hasRested = clock.now() - searched.at >= restMs
  -- One more search follows a change of the policy, for what was evicted just before.
  return not evictsAny or garbage.mayHaveStrays or evicted ~= searched.evicted and hasRested, evicted, restMs + SEARCH_MS
end

-- { isThorough }: writes nothing. Returns { findings, isDue, mayHaveEvictedAny }. `isDue` says that repair.run has work
-- to do, and the last that the policy is allkeys, or has been so lately that its traces may be left.
function repair.check(request)
  round = round + 1
  local found, isDue = goOver(request, false), wholeness.hasFound() or isSearchDue()
  for _, finding in ipairs(found) do isDue = isDue or finding.outcome ~= 'lost' end
  return { findings = found, isDue = isDue, mayHaveEvictedAny = couldEvictAny or garbage.mayHaveEvictedAny() }
end

-- { isThorough }: returns { findings, hasStrays }, which tells one caller to look for shards that have lost their store.
function repair.run(request)
  local found = goOver(request, true)
  -- To look for a key that is partly evicted is to evict the rest.
  for _, one in pairs(wholeness.takeFound()) do
    stores.inDatabase(one.db, function() errors.attempt(keys.locate, one.key, namespaces.of(one.key)) end)
  end
  local isDue, evicted, searchMs = isSearchDue()
  if isDue then
    garbage.mayHaveStrays, couldEvictAny = false, upstream.settings.eviction == 'all'
    searched = { at = clock.now(), evicted = evicted }
    if not couldEvictAny and evicted ~= '0' then garbage.expectEvictedStrays(searchMs) end
  end
  return { findings = found, hasStrays = isDue }
end

return repair
