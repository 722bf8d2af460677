-- The moves between a big hash's or set's shards and its remainder, the one plain hash or set that has all its other
-- entries. An entry is in only one of the two.
local calls = require('common.calls')
local entries = require('storage.entries')
local moves = require('storage.moves')
local upstream = require('upstream')

local call = redis.call
local remainders = {}

local function isSet(store)
  return store.state.kind == 'set'
end

function remainders.has(store, field)
  return call(isSet(store) and 'SISMEMBER' or 'HEXISTS', store.remainder, field) == 1
end

local function remove(store, fields)
  store.hasRemainder = nil
  calls.callWith(isSet(store) and 'SREM' or 'HDEL', store.remainder, fields)
end

local OUT_OF_SHARD = {
  write = function(store, field, _, value)
    if isSet(store) then call('SADD', store.remainder, field) else call('HSET', store.remainder, field, value) end
    store.hasRemainder = true
  end,
  remove = entries.remove,
  undo = function(store, field) remove(store, { field }) end,
}

-- Puts a field that is not in the remainder there, in place of any packed entry. Returns whether there was one.
function remainders.put(store, field, hash, value)
  return (select(2, moves.run(OUT_OF_SHARD, store, field, hash, value)))
end

-- For drain.step.
function remainders.asDestination(store)
  return {
    write = function(drained)
      local items, withValues = {}, not isSet(store)
      for _, entry in ipairs(drained) do
        items[#items + 1] = entry.field
        if withValues then items[#items + 1] = entry.value end
      end
      store.hasRemainder = nil
      calls.callWith(withValues and 'HSET' or 'SADD', store.remainder, items)
    end,
    undo = function(drained)
      local fields = {}
      for index, entry in ipairs(drained) do fields[index] = entry.field end
      remove(store, fields)
    end,
  }
end

-- Only Redis can expire a field, so one that has an expiry stays in the remainder.
local function hasExpiry(store, field)
  return not isSet(store) and upstream.settings.fieldExpiry and call('HTTL', store.remainder, 'FIELDS', 1, field)[1] ~= -1
end

local INTO_SHARDS = {
  write = function(store, items, moved)
    local step = isSet(store) and 1 or 2
    for at = 1, #items, step do
      local field, value = items[at], step == 2 and items[at + 1] or ''
      if not hasExpiry(store, field) and entries.put(store, field, nil, value) then moved[#moved + 1] = field end
    end
    return #moved > 0
  end,
  point = function(isNew, store)
    if isNew then store.state.moves = store.state.moves + 1 end
  end,
  remove = function(store, _, moved) remove(store, moved) end,
  -- So many fields may take several commands to remove, and some may have gone.
  undo = function(store, _, moved)
    for _, field in ipairs(moved) do
      if remainders.has(store, field) then entries.remove(store, field) end
    end
  end,
}

-- Packs what fits of `items`: members of the remainder, or its fields and values in turn. Returns how many moved.
function remainders.absorb(store, items)
  local moved = {}
  moves.run(INTO_SHARDS, store, items, moved)
  return #moved
end

return remainders
