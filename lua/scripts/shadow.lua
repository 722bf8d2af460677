-- Stands in for `redis` in the calls of a client's script that may reach a packed key. It finds out whether one does,
-- and hands that to lua/scripts/scripted.lua. It takes what lua/scripts/prelude.lua was given.
local context = require('context')
local errors = require('common.errors')
local facts = require('scripts.facts')
local listeners = require('listeners')
local names = require('storage.names')
local namespaces = require('namespaces')
local reach = require('scripts.reach')
local upstream = require('upstream')

local real = redis

local shadow = {
  -- What the proxy has said of this run. src/rewrite/scripts/told.ts describes the fields.
  told = nil,
  -- As set by redis.setresp.
  protocol = 2,
  -- Whether it has tried to write, or has published. Then it cannot be run again.
  hasWritten = false,
  -- The error with which the script has given up. Every later call raises it again.
  hasGivenUp = nil,
  -- The records that were decoded for reads, as a database and a key in turn.
  decodedKeys = {},
}

local plain, replication
-- Whether the script is confined to one slot, and the first key that it declared or reached.
local keepsToSlot, firstKey

-- The keys of namespaces that the script has reached without declaring them, as a database and a key in turn. The proxy
-- has no other way to learn of them. `isKnown` has those and the declared ones, and is unset unless the proxy has asked.
local undeclaredKeys, isKnown = {}, nil
local MAX_UNDECLARED_KEYS = 1024

local OTHER_SLOT = { err = 'ERR Script attempted to access keys that do not hash to the same slot' }

-- Their handlers take keys of any form, and every word is one.
local ON_MANY_KEYS = { DEL = true, UNLINK = true, EXISTS = true, TOUCH = true, MGET = true }

-- Whether a call has needed the handlers. From then on they cost less than a look at each key does.
local hasHandlers

-- For a restricted user, who cannot look into shards, a key that may be packed counts as packed.
local function isPacked(key)
  local namespace, isRestricted = not plain[key] and namespaces.of(key), shadow.told.isRestricted
  if not namespace then return false end
  if upstream.settings.splitPlaces and not isRestricted then names.checkStable(names.placeOf(key)) end
  -- With no pin on it, the key may be moved in the same turn as it is written.
  if listeners.plainWrites then require('storage.events').noteMove(key, 'w') end
  local kind = real.pcall('TYPE', key).ok
  if isRestricted and (not kind or kind == 'none') then return true end
  if kind == 'list' or kind == 'stream' then
    if errors.attempt(require('storage.heads').generationOf, key, kind) then return true end
  elseif kind == 'none' then
    -- This loads fewer modules than storage.keys would, and most such keys turn out to be absent.
    local store = require('storage.stores').ofStrings(namespace, names.placeOf(key))
    if store then
      local value, _, hasExpired = require('storage.entries').get(store, string.sub(key, namespace.fieldAt))
      if value or hasExpired and listeners.plainWrites then return true end
    end
  end
  plain[key] = true
  return false
end

-- Whether Redis would come as far as the keys. It has its own errors for a command that is unknown, malformed or denied.
local function isRunnable(argv)
  local isCommand, isAllowed = pcall(real.acl_check_cmd, unpack(argv))
  local arity = facts[argv[1]].arity
  return isCommand and isAllowed and (#argv == arity or arity < 0 and #argv >= -arity)
end

-- Whether Redis would refuse the command for leaving the script's slot. For keys of several slots, or of another node's,
-- it has another error, which it still gives.
local function leavesSlot(argv)
  local named = reach.keysOf(argv)
  if not named[1] or named[1] == firstKey or named.areGuessed then return false end
  local slot = names.slotOf(named[1])
  if firstKey and slot == names.slotOf(firstKey) then return false end
  for index = 2, #named do
    if names.slotOf(named[index]) ~= slot then return false end
  end
  local probe = real.pcall('EXISTS', named[1])
  if errors.isError(probe) and string.find(probe.err, 'non local key') or not isRunnable(argv) then return false end
  firstKey = firstKey or named[1]
  return firstKey ~= named[1]
end

local function namesNamespace(argv)
  for index = 2, #argv do
    if not plain[argv[index]] and namespaces.of(argv[index]) then return true end
  end
  return false
end

-- A key is noted at its first use, even by a read, since later calls on a plain key go straight to Redis.
local function noteUndeclared(named)
  for _, key in ipairs(named) do
    local count = #undeclaredKeys
    if not isKnown[key] and count < 2 * MAX_UNDECLARED_KEYS and namespaces.of(key) then
      isKnown[key], undeclaredKeys[count + 1], undeclaredKeys[count + 2] = true, context.db, key
    end
  end
end

-- Returns { reply }, or nil where Redis is to run the command as it is.
local function intercept(argv)
  local name, isRestricted = argv[1], shadow.told.isRestricted
  if argv[2] and names.isPhysical(argv[2]) then errors.refuse('this key name is reserved') end
  if keepsToSlot and leavesSlot(argv) then return OTHER_SLOT end
  local isSuspect = namesNamespace(argv)
  local skipsLooking = isSuspect and hasHandlers and ON_MANY_KEYS[name] and not listeners.plainWrites and not replication
  local hasEngineCursor = (name == 'HSCAN' or name == 'SSCAN' or name == 'ZSCAN') and #(argv[3] or '') >= 10 and not isRestricted
  local isInvolved = skipsLooking or hasEngineCursor or facts[name].mayReachFar and reach.passesItsKeys(argv)
  if not isInvolved and not isSuspect then return nil end
  local named = reach.keysOf(argv)
  if isKnown then noteUndeclared(named) end
  for _, key in ipairs(named) do isInvolved = isInvolved or isPacked(key) end
  if not isInvolved or not isRunnable(argv) then return nil end
  if isRestricted then errors.refuse("a restricted user's script may reach a namespace only by the keys that it declares") end
  hasHandlers = true
  return require('scripts.scripted')(argv, named, shadow)
end

-- The words as Redis would read them, or nil if it will reject them.
local function wordsOf(...)
  local argv = { ... }
  for index = 1, math.max(select('#', ...), 1) do
    local word = argv[index]
    if type(word) == 'number' then
      -- Servers differ in how they print other numbers. The text makes no difference where the engine cannot run.
      local isAlike = word % 1 == 0 and math.abs(word) < 1e8 or shadow.told.isRestricted
      argv[index] = isAlike and tostring(word) or real.call('ECHO', word)
    elseif type(word) ~= 'string' then
      return nil
    end
  end
  argv[1] = string.upper(argv[1])
  return argv
end

-- Runs `intercept` under the settings that the engine needs, whatever the script has chosen for itself.
local function interceptAsEngine(argv)
  if shadow.protocol == 3 then real.setresp(2) end
  -- A replica that missed the unpacking of a key would take it for missing in later writes.
  if replication then real.set_repl(real.REPL_ALL) end
  local attempt = listeners.plainWrites and require('storage.events').probing or errors.attempt
  local outcome = shadow.unlessGivenUp(attempt(intercept, argv))
  if replication then real.set_repl(replication) end
  if shadow.protocol == 3 then real.setresp(3) end
  return outcome
end

-- Follows what a command that Redis has run changes for the script's later calls.
local function follow(argv)
  local name = argv[1]
  if name == 'PUBLISH' or name == 'SPUBLISH' then shadow.hasWritten = true end
  if name == 'SELECT' or name == 'FLUSHDB' or name == 'FLUSHALL' then require('storage.stores').closeAll() end
  if name ~= 'SELECT' then return end
  context.db = tonumber(argv[2])
  for key in pairs(plain) do plain[key] = nil end
end

function shadow.checkSlot(key)
  if not shadow.told.isRestricted and not names.isStable(names.placeOf(key)) then error(names.UNSTABLE) end
end

function shadow.unlessGivenUp(...)
  if shadow.hasGivenUp then error(shadow.hasGivenUp) end
  return ...
end

function shadow.pcall(...)
  local argv = shadow.unlessGivenUp(wordsOf(...))
  local outcome = argv and interceptAsEngine(argv)
  shadow.hasWritten = shadow.hasWritten or argv and facts[argv[1]].mayWrite
  if not outcome then
    local reply = real.pcall(...)
    if argv and not errors.isError(reply) then follow(argv) end
    return reply
  end
  local reply = outcome.err and outcome or outcome[1]
  -- The engine shares some of these replies, and the script may change what it is given.
  if type(reply) == 'table' and (reply.ok or reply.err) then return { ok = reply.ok, err = reply.err } end
  return reply
end

function shadow.call(...)
  local reply = shadow.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

function shadow.setresp(...)
  real.setresp(...)
  shadow.protocol = tonumber((...))
end

function shadow.set_repl(...)
  real.set_repl(...)
  replication = ...
end

-- A script decodes a record anew on every run. So its reply names them, and the proxy unpacks those that are read often.
-- It also names the undeclared keys that it may have written, for the proxy to pack.
function shadow.finish(reply)
  shadow.unlessGivenUp()
  local written = shadow.hasWritten and undeclaredKeys[1] and undeclaredKeys or nil
  if not shadow.decodedKeys[1] and not written then return reply end
  return { { ok = 'SHARDLET-DECODED' }, { shadow.decodedKeys, written }, reply }
end

return function(told, knownPlain, isConfined, declared)
  shadow.told, context.answersScript = require('entry.told')(told), true
  plain, keepsToSlot, firstKey = knownPlain, isConfined, declared[1]
  if shadow.told.namesWrittenKeys then
    isKnown = {}
    for _, key in ipairs(declared) do isKnown[key] = true end
  end
  return shadow
end
