-- The calls of a client's script that may reach a packed key. It takes what lua/entry/prelude.lua was given.
local context = require('context')
local errors = require('common.errors')
local facts = require('commands.facts')
local listeners = require('listeners')
local names = require('storage.names')
local namespaces = require('namespaces')
local upstream = require('upstream')

local real, shadow = redis, {}

local restricted, plain, protocol, replication

-- Their handlers take keys of any form, and every word is one.
local ON_MANY_KEYS = { DEL = true, UNLINK = true, EXISTS = true, TOUCH = true, MGET = true }

-- Whether a call has needed the handlers. From then on they cost less than a look at each key does.
local isOpen

-- The script may have written, so this must not be the error for which the proxy runs it again.
function shadow.refuseUnstable(key)
  if names.isStable(names.placeOf(key)) then return end
  errors.refuse('a script cannot reach a packed key that it did not declare while its slot is migrating')
end

-- For a restricted user, who cannot look into shards, a key that may be packed counts as packed.
local function isPacked(key)
  local namespace = not plain[key] and namespaces.of(key)
  if not namespace then return false end
  if upstream.settings.splitPlaces and not restricted then shadow.refuseUnstable(key) end
  -- With no pin on it, the key may be moved in the same turn as it is written.
  if listeners.plainWrites then require('storage.events').noteMove(key, 'w') end
  local kind = real.pcall('TYPE', key).ok
  if restricted and (not kind or kind == 'none') then return true end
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

-- The command's keys. Where Redis cannot say, as for PFMERGE with no source, any word may be one.
local function keysOf(argv)
  if facts[argv[1]].hasOneKey then return { argv[2] } end
  -- With two more words, a long command might not fit on Lua's stack.
  local mayAsk = not restricted or select(2, pcall(real.acl_check_cmd, 'COMMAND', 'GETKEYS', 'GET', 'key')) == true
  if #argv <= 7000 and mayAsk and not ON_MANY_KEYS[argv[1]] then
    local named = real.pcall('COMMAND', 'GETKEYS', unpack(argv))
    if not named.err or string.find(named.err, 'no key arg') then return named end
  end
  local words = {}
  for index = 2, #argv do words[index - 1] = argv[index] end
  return words
end

-- Returns { reply }, or nil where Redis is to run the command as it is.
local function intercept(argv)
  local name, isSuspect = argv[1], false
  if argv[2] and names.isPhysical(argv[2]) then errors.refuse('this key name is reserved') end
  for index = 2, #argv do isSuspect = isSuspect or not plain[argv[index]] and namespaces.of(argv[index]) end
  local involved = facts[name].reachesFar
    or isSuspect and isOpen and ON_MANY_KEYS[name] and not listeners.plainWrites and not replication
    or (name == 'HSCAN' or name == 'SSCAN') and #(argv[3] or '') >= 10 and not restricted and namespaces.of(argv[2])
  if not involved and not isSuspect then return nil end
  local named = keysOf(argv)
  for _, key in ipairs(named) do involved = involved or isPacked(key) end
  if not involved then return nil end
  -- Redis has its own error for a command that is unknown, malformed or denied.
  local isKnown, isAllowed = pcall(real.acl_check_cmd, unpack(argv))
  local arity = facts[name].arity
  if not isKnown or not isAllowed or #argv ~= arity and (arity > 0 or #argv < -arity) then return nil end
  if restricted then errors.refuse("a restricted user's script may reach a namespace only by the keys that it declares") end
  isOpen = true
  return require('entry.scripted')(argv, named, protocol, shadow)
end

-- The words as Redis would read them, or nil if it will reject them.
local function wordsOf(...)
  local argv = { ... }
  for index = 1, math.max(select('#', ...), 1) do
    local word = argv[index]
    if type(word) == 'number' then
      argv[index] = word % 1 == 0 and math.abs(word) < 1e8 and tostring(word) or real.call('ECHO', word)
    elseif type(word) ~= 'string' then
      return nil
    end
  end
  argv[1] = string.upper(argv[1])
  return argv
end

function shadow.checkSlot(key)
  if not restricted and not names.isStable(names.placeOf(key)) then error(names.UNSTABLE) end
end

function shadow.unlessGivenUp(...)
  if shadow.hasGivenUp then error(shadow.hasGivenUp) end
  return ...
end

function shadow.pcall(...)
  local argv, reply = shadow.unlessGivenUp(wordsOf(...)), nil
  if argv then
    if protocol == 3 then real.setresp(2) end
    -- A replica that missed the unpacking of a key would take it for missing in later writes.
    if replication then real.set_repl(real.REPL_ALL) end
    reply = shadow.unlessGivenUp((listeners.plainWrites and require('storage.events').probing or errors.attempt)(intercept, argv))
    if replication then real.set_repl(replication) end
    if protocol == 3 then real.setresp(3) end
  end
  shadow.mayWait = shadow.mayWait and (not argv or facts[argv[1]].isRepeatable)
  if reply then
    reply = reply.err and reply or reply[1]
    -- The engine shares some of these replies, and the script may change what it is given.
    if type(reply) == 'table' and (reply.ok or reply.err) then return { ok = reply.ok, err = reply.err } end
    return reply
  end
  reply = real.pcall(...)
  local name = argv and not errors.isError(reply) and argv[1]
  if name == 'SELECT' or name == 'FLUSHDB' or name == 'FLUSHALL' then context.reset() end
  if name == 'PUBLISH' or name == 'SPUBLISH' then shadow.hasPublished = true end
  if name == 'SELECT' then
    context.db = tonumber(argv[2])
    for key in pairs(plain) do plain[key] = nil end
  end
  return reply
end

function shadow.call(...)
  local reply = shadow.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

function shadow.setresp(...)
  real.setresp(...)
  protocol = tonumber((...))
end

function shadow.set_repl(...)
  real.set_repl(...)
  replication = ...
end

return function(told, knownPlain)
  require('entry.told')(told)
  context.answersScript = true
  restricted, plain, protocol = string.sub(told, -1) == 'r', knownPlain, 2
  shadow.mayWait = string.sub(told, -1) == 'w'
  return shadow
end
