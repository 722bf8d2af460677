-- The moves between a big hash's or set's shards and its remainder, the one plain hash or set that has all its other
-- entries. An entry is in only one of the two.
-- Redis deletes a hash or set that is empty, so only the note `state.hasRemainder` tells a lost remainder from an empty
-- one. It is true, or the time until which the remainder is sure to have a field that has not expired.
local calls = require('common.calls')
local clock = require('common.clock')
local entries = require('storage.entries')
local errors = require('common.errors')
local moves = require('storage.moves')
local upstream = require('upstream')

local call = redis.call
local remainders = {}

local function isSet(store)
  return store.state.kind == 'set'
end

-- So many fields are asked for their expiry. The note ends a little before the last of them does, since HTTL rounds.
local SAMPLED_FIELDS, MARGIN_SECONDS = 8, 2

-- Whether the state says that the remainder must exist now.
function remainders.isExpected(store)
  local note = store.state.hasRemainder
  return note == true or note ~= nil and note > clock.now()
end

-- Call when the remainder is found to be empty. Raises an error if it should not be.
function remainders.checkEmpty(store)
  if remainders.isExpected(store) then error(errors.LOST_PART) end
end

-- Whether there is a remainder. Raises an error if it was lost.
function remainders.exists(store)
  if store.hasRemainder == nil then
    local exists = call('EXISTS', store.remainder) == 1
    if not exists then remainders.checkEmpty(store) end
    store.hasRemainder = exists
  end
  return store.hasRemainder
end

-- What to note of a remainder that exists.
local function lifeOf(store)
  if store.state.kind ~= 'hash' or not upstream.settings.fieldExpiry then return true end
  local fields, longest = call('HRANDFIELD', store.remainder, SAMPLED_FIELDS), 0
  for _, seconds in ipairs(fields[1] and call('HTTL', store.remainder, 'FIELDS', #fields, unpack(fields)) or fields) do
    if seconds == -1 then return true end
    longest = math.max(longest, seconds)
  end
  return clock.now() + (longest - MARGIN_SECONDS) * 1000
end

-- Notes a remainder that exists and has no note yet. It never takes a note away, which would hide a loss.
function remainders.note(store)
  if not remainders.isExpected(store) and remainders.exists(store) then store.state.hasRemainder = lifeOf(store) end
end

-- Returns run(...), which may take entries out of the remainder or give them an expiry. If anything fails there is no
-- note, which raises no false alarm, and the sweeper makes a new one.
function remainders.shrinking(store, run, ...)
  remainders.exists(store)
  store.hasRemainder, store.state.hasRemainder = nil, nil
  local result = run(...)
  pcall(remainders.note, store)
  return result
end

-- Adds entries that do not expire: members, or fields and values in turn.
local function add(store, items)
  remainders.exists(store)
  store.hasRemainder = nil
  calls.callWith(isSet(store) and 'SADD' or 'HSET', store.remainder, items)
  store.hasRemainder, store.state.hasRemainder = true, true
end

function remainders.has(store, field)
  return call(isSet(store) and 'SISMEMBER' or 'HEXISTS', store.remainder, field) == 1
end

-- Returns how many of the fields were there.
function remainders.remove(store, fields)
  return remainders.shrinking(store, calls.callWith, isSet(store) and 'SREM' or 'HDEL', store.remainder, fields)
end
local remove = remainders.remove

local OUT_OF_SHARD = {
  write = function(store, field, _, value) add(store, { field, not isSet(store) and value or nil }) end,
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
      add(store, items)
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
