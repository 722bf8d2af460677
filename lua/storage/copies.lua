-- Under an allkeys policy Redis may evict a namespace's manifest or its codings, without which no packed key can be
-- read. So the library keeps copies in its own memory. On a Cluster it keeps the codings alone: a manifest there
-- serves a single slot, whose keys are evicted with it.
-- A client's script cannot update a copy. It therefore leaves the layout alone, and stops at an evicted manifest.
local clock = require('common.clock')
local context = require('context')
local errors = require('common.errors')
local hasWitness = require('storage.witness')
local lists = require('common.lists')
local names = require('storage.names')
local upstream = require('upstream')

local call = redis.call

-- `hasStrays`: some shards may have lost their manifest for good. Nothing is known of the time before this library.
local copies = { hasStrays = true }

-- By database and manifest: { db, key, base, pattern, version, fields, codings, knownFrom }.
local kept, lineage = {}, nil
-- On a Cluster, by database: the fields of this primary's hash of codings.
local codingsOf = {}

-- It changes with the symbol tables, vocabularies and codings that a store needs.
local function versionOf(state)
  local stamps = {}
  for index, sheet in ipairs(state.sheets) do stamps[index] = sheet.stamp or '' end
  return cmsgpack.pack(state.tables, state.codings or false, stamps)
end

-- The fields of the hash of codings that belong to one coding: itself, and the families that have chosen it.
local function readCoding(id)
  local key = names.codings()
  local fields = { [id] = call('HGET', key, id) }
  for _, field in ipairs(call('HKEYS', key)) do
    local choice = string.find(field, '^family:') and call('HGET', key, field)
    if choice and string.find(choice, id, 1, true) then fields[field] = choice end
  end
  return fields[id] and fields or nil
end

local function begin(store)
  for name, other in pairs(kept) do
    if other.base == store.base then kept[name] = nil end
  end
  local copy = { db = context.db, key = store.key, base = store.base, pattern = store.state.owner, fields = {}, codings = {} }
  kept[context.db .. store.key] = copy
  return copy
end

-- Call with a namespace's store whenever its manifest has been read or written.
function copies.update(store)
  local copy = kept[context.db .. store.key]
  if not copy or copy.base ~= store.base then copy = begin(store) end
  if copy.fields.state == store.bytes then return end
  local version = versionOf(store.state)
  if version ~= copy.version then
    local items, fields, codings = call('HGETALL', store.key), {}, {}
    for at = 1, #items, 2 do fields[items[at]] = items[at + 1] end
    for _, id in pairs(store.state.codings or lists.NONE) do codings[id] = copy.codings[id] or readCoding(id) end
    copy.version, copy.fields, copy.codings = version, fields, codings
  end
  copy.fields.state = store.bytes
end

function copies.forget(key)
  kept[context.db .. key] = nil
end

-- Returns whether this call may write.
local function putBack(key, fields)
  for field, value in pairs(fields) do
    if errors.isError(redis.pcall('HSETNX', key, field, value)) then return false end
  end
  return true
end

-- For a manifest that is missing: its fields, if it was evicted. A call that may write also puts it back.
function copies.recover(key)
  local copy = kept[context.db .. key]
  if not copy then return nil end
  local wasEvicted = hasWitness(copy.base)
  -- A script that had not heard of the store may have deleted or replaced its keys without seeing them.
  if wasEvicted and copy.knownFrom and clock.now() > copy.knownFrom then
    putBack(key, copy.fields)
    return copy.fields
  end
  copies.forget(key)
  copies.hasStrays = copies.hasStrays or wasEvicted
end

-- For a coding that is missing: its bytes, if there is a copy. A call that may write also puts it back.
function copies.recoverCoding(id)
  for _, copy in pairs(kept) do
    local fields = copy.db == context.db and copy.codings[id]
    if fields then
      putBack(names.codings(), fields)
      return fields[id]
    end
  end
end

-- On a Cluster: copies this primary's codings, or puts them back. If nothing was evicted, they were deleted on purpose.
function copies.keepCodings(mayBeEvicted)
  local key, before, fields = names.codings(), codingsOf[context.db] or lists.NONE, {}
  local listed = redis.pcall('HKEYS', key)
  if errors.isError(listed) then return end
  if not listed[1] and mayBeEvicted then
    putBack(key, before)
    return
  end
  -- Only the notes, whose names have a colon, ever change.
  for _, field in ipairs(listed) do fields[field] = not string.find(field, ':') and before[field] or call('HGET', key, field) end
  codingsOf[context.db] = listed[1] and fields
end

-- The databases that have a copy, as a set.
function copies.databases()
  local found = {}
  for _, copy in pairs(kept) do found[copy.db] = true end
  for db in pairs(codingsOf) do found[db] = true end
  return found
end

-- Call on each heartbeat. Adds to a set the patterns that hold data, as the registry may have been evicted too.
-- Returns what scripts must know of each store, or nil where no copies are kept.
function copies.announce(patterns, replication, leaseMs)
  local info = upstream.settings.eviction == 'all' and not upstream.settings.clustered and replication or ''
  -- A replica's data changes with no call into its library.
  local present = string.find(info, 'role:master', 1, true) and (string.match(info, 'master_replid:(%x+)') or '')
  if present ~= lineage then kept, lineage = {}, present end
  local bases = present and {}
  for name, copy in pairs(kept) do
    -- Until its lease ends, a proxy may run scripts on what an earlier heartbeat told it.
    bases[name], patterns[copy.pattern], copy.knownFrom = copy.base, true, copy.knownFrom or clock.now() + leaseMs
  end
  return bases
end

return copies
