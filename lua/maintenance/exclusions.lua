-- Unpacks the keys that a config excludes and that are packed from before. Until then they are served as any other.
local introspection = require('common.introspection')
local keys = require('storage.keys')
local lists = require('common.lists')
local namespaces = require('namespaces')
local places = require('maintenance.places')
local selection = require('selection')
local sweep = require('maintenance.sweep')
local upstream = require('upstream')
local walk = require('storage.walk')

local exclusions = {}

-- A step ends after about a millisecond or two. Work is counted in the names that are looked at.
local BUDGET, STEP_COST, KEY_COST, BYTES_A_NAME = 256, 4, 8, 32
local FULL_SHARE = 0.9

-- Nobody waits for this work, so it must not bring Redis to refuse writes. A cache is always full, and makes room.
local function lacksRoom()
  local used, most = introspection.memory()
  return upstream.settings.eviction ~= 'all' and most > 0 and used > most * FULL_SHARE
end

-- Returns the work that it was.
local function unpackSmall(key, namespace)
  local form, value, expiresAt = keys.locate(key, namespace)
  if form == 'packed' then return KEY_COST + select(2, keys.unpackSmall(key, namespace, nil, value, expiresAt)) / BYTES_A_NAME end
  keys.setAsideHidden(key, namespace)
  return 0
end

local function stepSmallKeys(store, at, reply)
  local namespace, budget = namespaces.byPattern[store.state.owner], BUDGET
  while at and budget > 0 do
    local found = {}
    local part, position = walk.step(store, at.part, at.position, false, function(field)
      found[#found + 1], budget = selection.excludes(namespace.prefix .. field) and namespace.prefix .. field or nil, budget - 1
    end)
    if found[1] and lacksRoom() then reply.full = true end
    for _, key in ipairs(found) do
      -- What has been unpacked is no longer in the shard, so the next step can start at the same place.
      if reply.full or budget <= 0 and reply.unpacked > 0 then return at end
      local work = unpackSmall(key, namespace)
      budget, reply.unpacked = budget - work, reply.unpacked + (work > 0 and 1 or 0)
    end
    at, budget = part and { part = part, position = position }, budget - STEP_COST
  end
  return at
end

-- { store, part, position }: returns { unpacked, next, full, version }. `version` changes when an entry may have moved
-- to a part of the store that the walk has passed.
function exclusions.step(request)
  local store, reply = places.need(request), { unpacked = 0 }
  if not store or places.isOrphan(store) then return reply end
  local state, at = store.state, { part = request.part, position = request.position }
  if state.kind == 'strings' then
    reply.version, reply.next = state.generation .. state.moves, stepSmallKeys(store, at, reply)
  elseif selection.excludes(state.owner) then
    reply.full = lacksRoom() or nil
    if not reply.full and keys.unpack(state.owner, sweep.SLICE) then reply.unpacked = 1 else reply.next = at end
  end
  return reply
end

-- { patterns }: notes that no key is packed under them any more, so that the next proxy does not look again.
function exclusions.settle(request)
  local excluded = lists.setOf(selection.excluded)
  for _, pattern in ipairs(request.patterns) do selection.settled[pattern] = excluded[pattern] end
end

return exclusions
