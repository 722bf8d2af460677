-- What a manifest holds beside its state, and its copy. All small keys of a namespace hang on one manifest, so that has
-- a copy in Redis. A big key's manifest serves one key, and a Cluster's serves one slot: those have none.
-- Counts change with most writes and can be taken again from the shards, so a copy follows only the layout.
local checksums = require('storage.checksums')
local errors = require('common.errors')
local lists = require('common.lists')
local names = require('storage.names')

local call = redis.call
local manifests = {}

function manifests.hasCopy(store)
  return store.place == names.PREFIX and store.state.kind == 'strings'
end

-- The symbol tables and vocabularies that a store needs: each one's field, to its id.
function manifests.fieldsOf(state)
  local ids = {}
  for slot, id in pairs(state.tables) do ids['table' .. slot] = id end
  for _, sheet in ipairs(state.sheets) do ids['words' .. sheet.id] = sheet.stamp end
  return ids
end

-- The bytes of a field of one hash, if they are what the id says.
function manifests.intact(key, field, id)
  local bytes = call('HGET', key, field)
  return bytes and (not checksums.isId(id) or checksums.idOf(bytes) == id) and bytes
end

-- As manifests.intact, from the manifest or else from its copy.
function manifests.find(store, field, id)
  return manifests.intact(store.key, field, id)
    or manifests.hasCopy(store) and manifests.intact(names.copyOf(store.key), field, id)
end

-- As manifests.find, but it raises an error if neither has the field.
function manifests.read(store, field, id)
  return manifests.find(store, field, id) or error(errors.LOST_MANIFEST)
end

local NO_LANE = { shards = 0 }

-- Two texts that change when a copy must: one with what the other fields are for, and one with the rest of the layout.
function manifests.layoutOf(state)
  local lanes, sheets = state.lanes, state.sheets[1] and {} or lists.NONE
  for index, sheet in ipairs(state.sheets) do
    sheets[index] = { sheet.id, sheet.stamp or '', sheet.pagesEnd or -1, sheet.retired or false }
  end
  return cmsgpack.pack(state.generation, state.tables[1], state.tables[2], sheets),
    cmsgpack.pack((lanes.a or NO_LANE).shards, (lanes.x or NO_LANE).shards, (lanes.l or NO_LANE).shards,
      (lanes.e or NO_LANE).shards, (lanes.s or NO_LANE).shards, state.codings, state.tableSlot, state.recodeAt ~= nil,
      state.chunked, state.hasRecords)
end

-- Gives the manifest and its copy the tables and vocabularies that the store needs, and takes others out of the copy.
function manifests.copyFields(store)
  local copy, needed = names.copyOf(store.key), manifests.fieldsOf(store.state)
  for _, field in ipairs(call('HKEYS', copy)) do
    if not needed[field] and string.find(field, '%d$') then call('HDEL', copy, field) end
  end
  for field, id in pairs(needed) do
    local own, copied = manifests.intact(store.key, field, id), manifests.intact(copy, field, id)
    if own and own ~= copied then call('HSET', copy, field, own) end
    if copied and not own then call('HSET', store.key, field, copied) end
  end
end

return manifests
