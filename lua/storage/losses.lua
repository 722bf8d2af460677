-- Tells a namespace that has no small keys packed from one whose manifest was lost. The shards of that one are still
-- there, and its keys must give an error, since nil would be a wrong answer.
local context = require('context')
local names = require('storage.names')
local upstream = require('upstream')

local call = redis.call

-- `keysListed` grows with the work that was done in a Cluster's slots.
local losses = { keysListed = 0 }

local STEMS, KEYS_A_STEM = { 'a', 'x', 'l', 'e', 'd' }, 16
-- A script remembers nothing, and so would list a slot on each of its calls.
local MAX_KEYS_LISTED_IN_SCRIPT = 256

-- The copy of the registry has the generation of each store of small keys, under the name of its manifest.
local function hasShardsLeft(manifest)
  local generation = call('HGET', names.REGISTRY_COPY, manifest)
  if not generation then return false end
  local candidates = {}
  for _, stem in ipairs(STEMS) do
    for index = 0, KEYS_A_STEM - 1 do candidates[#candidates + 1] = names.PREFIX .. generation .. stem .. index end
  end
  return call('EXISTS', unpack(candidates)) > 0
end

local SHARD = '^(' .. string.rep('%x', 10) .. ')[axle]%d+$'

-- A slot has no room for a note of its stores, so its keys are searched for a shard that belongs to none.
local function hasUnclaimedShard(place, stateAt)
  local slot = names.slotOf(place)
  local size = call('CLUSTER', 'COUNTKEYSINSLOT', slot)
  if size == 0 or context.inScript and size > MAX_KEYS_LISTED_IN_SCRIPT then return false end
  losses.keysListed = losses.keysListed + size
  local generations, claims = {}, {}
  for _, key in ipairs(call('CLUSTER', 'GETKEYSINSLOT', slot, size)) do
    local rest = names.isPhysical(key) and string.sub(key, #place + 1) or ''
    local generation = string.match(rest, SHARD)
    if generation and call('EXISTS', key) == 1 then generations[generation] = true end
    if string.find(rest, '^n:') then claims[#claims + 1] = stateAt(key) or '' end
  end
  -- A store that this call has made has no manifest yet.
  for _, store in pairs(context.stores) do
    if store then table.insert(claims, store.state.generation) end
  end
  claims = table.concat(claims, ' ')
  for generation in pairs(generations) do
    local isClaimed = string.find(claims, generation, 1, true) or call('EXISTS', place .. generation) == 1
      or call('SISMEMBER', names.collections(place), generation) == 1
    if not isClaimed then return true end
  end
  return false
end

-- By database and pattern, a bit for each slot that was searched and has had no store since. A word has 32.
local searched = {}

local function bitOf(manifest, place)
  local name, high, low = context.db .. string.sub(manifest, #place + 1), string.byte(place, 6, 7)
  searched[name] = searched[name] or {}
  return searched[name], high * 8 + math.floor(low / 32), bit.lshift(1, low % 32)
end

-- Call when a slot is found to have a store of small keys, or gets one.
function losses.noteStore(manifest, place)
  if place == names.PREFIX then return end
  local words, index, mask = bitOf(manifest, place)
  words[index] = words[index] and bit.band(words[index], bit.bnot(mask))
end

-- For a manifest of small keys that is missing, and has no copy: whether it has left shards behind. If Redis may have
-- evicted it, its keys count as evicted too. stateAt(key) gives the bytes of another manifest's state.
function losses.isLost(manifest, place, stateAt)
  if upstream.settings.eviction == 'all' then return false end
  if place == names.PREFIX then return hasShardsLeft(manifest) end
  local words, index, mask = bitOf(manifest, place)
  if bit.band(words[index] or 0, mask) ~= 0 then return false end
  if hasUnclaimedShard(place, stateAt) then return true end
  words[index] = bit.bor(words[index] or 0, mask)
  return false
end

return losses
