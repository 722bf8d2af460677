-- Puts back what an allkeys policy has evicted of Shardlet's own keys.
local clock = require('common.clock')
local copies = require('storage.copies')
local errors = require('common.errors')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')
local upstream = require('upstream')

local call = redis.call
local repair = {}

-- Any eviction may have taken a key that has no copy and that others hang on. A search for those reads every key's name,
-- so the rest between two grows with their number.
local REST_A_KEY_MS, LEAST_REST_MS, LONGEST_REST_MS = 0.3, 1000, 300000
local searched, lastEvicted = { at = 0, evicted = '0' }, nil

local function repairStore(namespace)
  local store = stores.ofStrings(namespace, names.PREFIX)
  if not store then return end
  if call('HEXISTS', names.REGISTRY, namespace.pattern) == 0 then stores.register(namespace) end
  for _, id in pairs(store.state.codings or lists.NONE) do
    if call('HEXISTS', names.codings(), id) == 0 and not copies.recoverCoding(id) then
      -- Its records can never be read again. Without the manifest they are missing keys from this instant.
      copies.hasStrays = true
      return stores.delete(store)
    end
  end
end

local function repairDatabase()
  for _, namespace in ipairs(namespaces.list) do errors.attempt(repairStore, namespace) end
end

-- Returns { hasStrays }, which tells one caller to look for shards that have lost their store.
function repair.run()
  if upstream.settings.eviction ~= 'all' then return end
  local info, databases, size = call('INFO', 'keyspace', 'stats'), copies.databases(), 0
  local evicted = string.match(info, '\nevicted_keys:(%d+)')
  for db, count in string.gmatch(info, '\ndb(%d+):keys=(%d+)') do databases[tonumber(db)], size = true, size + count end
  local function keepCodings() copies.keepCodings(evicted ~= lastEvicted) end
  local mend = upstream.settings.clustered and keepCodings or upstream.settings.bases and repairDatabase
  for db in pairs(mend and databases or lists.NONE) do stores.inDatabase(db, mend) end
  lastEvicted = evicted
  local restMs = math.min(math.max(size * REST_A_KEY_MS, LEAST_REST_MS), LONGEST_REST_MS)
  if not copies.hasStrays and (evicted == searched.evicted or clock.now() - searched.at < restMs) then return end
  copies.hasStrays, searched = false, { at = clock.now(), evicted = evicted }
  return { hasStrays = true }
end

return repair
