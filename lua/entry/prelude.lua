-- Runs ahead of a client's script and gives it a `redis` whose calls see logical keys.
-- The proxy appends to ARGV: MessagePack of what the roster last said, the database, and whether the
-- user is restricted. This is for compatibility, not security: all of it runs as the client.
local context = require('context')
local names = require('storage.names')
local namespaces = require('namespaces')

local real, restricted = redis, table.remove(ARGV) == '1'
local patterns
context.inScript, context.db = true, tonumber(table.remove(ARGV))
context.settings, patterns, context.plainOnly, context.events = cmsgpack.unpack(table.remove(ARGV))
namespaces.set(patterns, {})

-- Commands that reach keys which they do not name.
local FAR_REACHING = { SCAN = true, KEYS = true, DBSIZE = true, RANDOMKEY = true, SWAPDB = true, SORT = true,
  SORT_RO = true, MOVE = true, COPY = true }
local RESETTING = { SELECT = true, FLUSHDB = true, FLUSHALL = true }

-- Keys known to be plain or absent. A script packs nothing new, so they stay so.
local plain, protocol = {}, 2

if restricted then
  -- The proxy has unpacked these.
  for _, key in ipairs(KEYS) do plain[key] = true end
elseif KEYS[1] and not names.isStable(names.placeOf(KEYS[1])) then
  error(names.UNSTABLE)
end

-- For a restricted user, who cannot look into shards, a key that may be packed counts as packed.
local function isPacked(key)
  local namespace = not plain[key] and namespaces.of(key)
  if not namespace then return false end
  local kind = real.pcall('TYPE', key).ok
  if kind == 'list' then
    local first = real.pcall('LINDEX', key, 0)
    if type(first) ~= 'string' or names.isPhysical(first) then return true end
  elseif restricted then
    if not kind or kind == 'none' then return true end
  elseif kind == 'none' and real.call('EXISTS', names.strings(namespace, names.placeOf(key))) == 1 then
    -- This loads fewer modules than storage.keys would, and most such keys turn out to be absent.
    local store = require('storage.stores').ofStrings(namespace, names.placeOf(key))
    if require('storage.entries').get(store, string.sub(key, namespace.fieldAt)) then return true end
  end
  plain[key] = true
  return false
end

-- The command's keys. Where Redis cannot say, as for PFMERGE with no source, any word may be one.
local function keysOf(argv)
  -- With two more words, a long command might not fit on Lua's stack.
  if #argv <= 7000 and (not restricted or real.acl_check_cmd('COMMAND', 'GETKEYS', 'GET', 'key')) then
    local named = real.pcall('COMMAND', 'GETKEYS', unpack(argv))
    if not named.err or not string.find(named.err, 'Invalid arguments') then return named end
  end
  local words = {}
  for index = 2, #argv do words[index - 1] = argv[index] end
  return words
end

-- Returns { reply }, or nil where Redis is to run the command as it is.
local function intercept(argv)
  local name, suspect = argv[1], nil
  for index = 2, #argv do
    if names.isPhysical(argv[index]) and index == 2 then context.refuse('this key name is reserved') end
    if not plain[argv[index]] and namespaces.of(argv[index]) then suspect = index end
  end
  local involved = FAR_REACHING[name]
  if not involved and (not suspect or suspect == 2 and not isPacked(argv[2])) then return nil end
  if restricted or involved then
    local known, allowed = pcall(real.acl_check_cmd, unpack(argv))
    if not known or not allowed then return nil end
  end
  local named = keysOf(argv)
  for _, key in ipairs(named) do involved = isPacked(key) or involved end
  if not involved then return nil end
  if restricted then context.refuse("a restricted user's script may reach a namespace only by the keys that it declares") end
  local reply = require('entry.scripted')(argv, named, protocol)
  plain = {}
  return reply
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

local function run(...)
  local argv, reply = wordsOf(...), nil
  if argv then
    if protocol == 3 then real.setresp(2) end
    reply = context.attempt(intercept, argv)
    if protocol == 3 then real.setresp(3) end
  end
  if reply then return reply.err and reply or reply[1] end
  reply = real.pcall(...)
  if argv and RESETTING[argv[1]] and not context.isError(reply) then
    context.reset()
    if argv[1] == 'SELECT' then context.db, plain = tonumber(argv[2]), {} end
  end
  return reply
end

local shadow = setmetatable({ pcall = run }, { __index = real })

function shadow.call(...)
  local reply = run(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

function shadow.setresp(...)
  real.setresp(...)
  protocol = tonumber((...))
end

return setmetatable({}, { __index = shadow, __newindex = function() error('Attempt to modify a readonly table', 2) end })
