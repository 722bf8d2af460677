-- Decides whether a client's script may unpack a key itself. If not, it gives up: it ends with an error that names the
-- key, and src/router/scripts/reruns.ts sees to the key and runs it again. Only a script with no effect so far can.
local context = require('context')
local errors = require('common.errors')
local events = require('storage.events')
local facts = require('scripts.facts')
local keys = require('storage.keys')
local listeners = require('listeners')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local unpacking = {}

local MAX_ENTRIES_AT_ONCE, MAX_BYTES_AT_ONCE = 2000, 2 ^ 20

-- By whether the write may add data. Redis refuses none once it has taken its like from a script.
local isWritable = {}

-- Redis's error if this script may not write now, as when it is read-only or Redis is full.
-- A write that changes nothing, and that Redis treats the same way, finds out.
function unpacking.denialOf(key, grows)
  if isWritable[grows] then return nil end
  local scratch = names.scratch(names.placeOf(key))
  local verdict = grows and redis.pcall('SET', scratch, '', 'XX') or not grows and redis.pcall('DEL', scratch)
  isWritable[grows] = not errors.isError(verdict)
  return not isWritable[grows] and verdict or nil
end

local function hexOf(text)
  local digits = {}
  for byte = 0, 255 do digits[string.char(byte)] = string.format('%02x', byte) end
  return (string.gsub(text, '.', digits))
end

local function isSlowToUnpack(store)
  return stores.count(store) > MAX_ENTRIES_AT_ONCE or (store.state.length or 0) > MAX_BYTES_AT_ONCE
end

-- Call before a key is unpacked for a command, with its store if it is big. It returns only if the script is to do it.
-- For a read, `read` and `held` are what lua/scripts/answers.lua has for the proxy.
function unpacking.allow(argv, shadow, key, store, read, held)
  local function giveUp()
    local words = { context.db, store and 'big' or 'small', hexOf(key), hexOf(read or ''), hexOf(held or ''), '' }
    shadow.hasGivenUp = { err = 'SHARDLET-UNPACK ' .. table.concat(words, ' ') }
    error(shadow.hasGivenUp)
  end
  local hasNoEffect = not shadow.hasWritten
  local isBetterLeft = not facts[argv[1]].writes or store and isSlowToUnpack(store)
  if shadow.told.mayGiveUp and hasNoEffect and isBetterLeft then giveUp() end
  if listeners.events and not events.mayMute() then
    if hasNoEffect then giveUp() end
    errors.refuse("on a Cluster with keyspace events, a script's user needs &* to reach a packed key after a write")
  end
  if not unpacking.denialOf(key, true) then return end
  if hasNoEffect then giveUp() end
  errors.refuse(argv[1] .. ' needs its keys unpacked, and this script may not write')
end

-- Makes a key plain for a command of the script, if it is packed and unpacking.allow lets it.
function unpacking.unpack(argv, shadow, key, read, held)
  local namespace = namespaces.of(key)
  local form, found, expiresAt = keys.locate(key, namespace)
  if form ~= 'packed' and form ~= 'head' then return end
  unpacking.allow(argv, shadow, key, form == 'head' and found, read, held)
  keys.unpackLocated(key, namespace, nil, form, found, expiresAt)
end

return unpacking
