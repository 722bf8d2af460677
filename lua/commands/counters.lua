-- INCR and its like, on a counter that has no pin. It stays packed, since many are touched only now and then.
local context = require('context')
local entries = require('storage.entries')
local keys = require('storage.keys')
local listeners = require('listeners')
local names = require('storage.names')
local natives = require('commands.natives')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local pinned = require('storage.pinned')
local stores = require('storage.stores')

local call, sub = redis.call, string.sub
local counters = {}

-- Sums of numbers with at most this many characters are exact in Lua.
local MAX_DIGITS = 15
local SIGNS = { INCR = 1, INCRBY = 1, DECR = -1, DECRBY = -1 }

local function smallInteger(text)
  return type(text) == 'string' and #text <= MAX_DIGITS and numbers.integer(text)
end

local function sumOf(text, step)
  local number = smallInteger(text)
  return number and numbers.decimal(number + step)
end

-- For a key that does not exist plain. Returns the sum, or nil if Redis has to work it out.
local function addToPacked(store, key, namespace, hash, step)
  -- A packed key has a pin only if WATCH could not unpack it. Redis has to see the change, which a later one may undo.
  if pinned.plain[key] then return nil end
  local field = sub(key, namespace.fieldAt)
  local sum = store.state.sheets[1] and pages.update(store, field, sumOf, step)
  if sum then return sum + 0 end
  local old, expiresAt = entries.get(store, field, hash)
  sum = sumOf(old, step)
  if sum then keys.rewrite(store, key, field, hash, sum, expiresAt) end
  return sum and sum + 0
end

local function storeOf(key, namespace)
  return namespace and not listeners.plainWrites and stores.ofStrings(namespace, names.placeOf(key))
end

-- What Redis has worked out goes back as text. That tells the proxy that the key is plain.
local function increment(argv, namespace, hash)
  local key, step = argv[2], smallInteger(argv[3] or '1')
  local store = step and call('EXISTS', key) == 0 and storeOf(key, namespace)
  local sum = store and addToPacked(store, key, namespace, hash, SIGNS[argv[1]] * step)
  if sum then return sum end
  local reply = natives[argv[1]](argv)
  return type(reply) == 'number' and not context.answersScript and numbers.decimal(reply) or reply
end

-- Appends the replies to a run of INCR, as far as its counters are packed.
function counters.incrementEach(run, namespace, hashes, results)
  local store, before = call('EXISTS', unpack(run, 2)) == 0 and storeOf(run[2], namespace), #results
  for number = 1, store and #hashes or 0 do
    results[before + number] = addToPacked(store, run[number + 1], namespace, hashes[number], 1) or nil
    if not results[before + number] then return end
  end
end

for name in pairs(SIGNS) do counters[name] = increment end

return counters
