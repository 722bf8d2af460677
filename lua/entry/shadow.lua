-- The `redis` that a client's script is given. Its calls see logical keys.
local context = require('context')
local names = require('storage.names')

local real, shadow = redis, {}

-- Commands that reach keys which they do not name.
local FAR_REACHING = { SCAN = true, KEYS = true, DBSIZE = true, RANDOMKEY = true, SWAPDB = true, SORT = true,
  SORT_RO = true, MOVE = true, COPY = true }

-- Of the script that is running. `plain` has the keys known to be plain or absent, until the engine next runs a command.
local namespaceOf, restricted, directReads, plain, protocol

-- For a restricted user, who cannot look into shards, a key that may be packed counts as packed.
local function isPacked(key)
  local namespace = not plain[key] and namespaceOf(key)
  if not namespace then return false end
  local kind = real.pcall('TYPE', key).ok
  if kind == 'list' then
    local first = real.pcall('LINDEX', key, 0)
    if type(first) ~= 'string' or names.isPhysical(first) then return true end
  elseif restricted then
    if not kind or kind == 'none' then return true end
  elseif kind == 'none' then
    -- This loads fewer modules than storage.keys would, and most such keys turn out to be absent.
    local store = require('storage.stores').ofStrings(namespace, names.placeOf(key))
    if store and require('storage.entries').get(store, string.sub(key, namespace.fieldAt)) then return true end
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
  if argv[2] and string.byte(argv[2]) == 255 and names.isPhysical(argv[2]) then context.refuse('this key name is reserved') end
  if directReads[name] == #argv then
    return not plain[argv[2]] and namespaceOf(argv[2]) and require('entry.scripted')(argv, { argv[2] }, protocol)
  end
  for index = 2, #argv do
    if not plain[argv[index]] and namespaceOf(argv[index]) then suspect = index end
  end
  local involved = FAR_REACHING[name]
  if involved then namespaceOf() end
  local packed = not involved and suspect == 2 and isPacked(argv[2]) and argv[2]
  if not involved and (not suspect or suspect == 2 and not packed) then return nil end
  if restricted or involved then
    local known, allowed = pcall(real.acl_check_cmd, unpack(argv))
    if not known or not allowed then return nil end
  end
  local named = keysOf(argv)
  for _, key in ipairs(named) do involved = involved or key == packed or isPacked(key) end
  if not involved then return nil end
  if restricted then context.refuse("a restricted user's script may reach a namespace only by the keys that it declares") end
  plain = {}
  return require('entry.scripted')(argv, named, protocol)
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
  if reply then
    reply = reply.err and reply or reply[1]
    -- The engine shares some of these replies, and the script may change what it is given.
    if type(reply) == 'table' and (reply.ok or reply.err) then return { ok = reply.ok, err = reply.err } end
    return reply
  end
  reply = real.pcall(...)
  local name = argv and argv[1]
  if (name == 'SELECT' or name == 'FLUSHDB' or name == 'FLUSHALL') and not context.isError(reply) then
    context.reset()
    if name == 'SELECT' then context.db, plain = tonumber(argv[2]), {} end
  end
  return reply
end

local members = setmetatable({ pcall = run }, { __index = real })

function members.call(...)
  local reply = run(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

function members.setresp(...)
  real.setresp(...)
  protocol = tonumber((...))
end

local readOnly = setmetatable({}, {
  __index = members,
  __newindex = function() error('Attempt to modify a readonly table', 2) end,
})

-- `findNamespace(word)` gives a word's namespace, and is called with no word before a command that may reach any.
-- `declared` is for a restricted user: the keys that the proxy has unpacked.
-- `reads` has the commands on one key, with their number of words, that go to their handler whatever form it has.
function shadow.open(findNamespace, declared, reads)
  namespaceOf, restricted, directReads, plain, protocol = findNamespace, declared and true, reads or context.NONE, {}, 2
  for index = 1, declared and #declared or 0 do plain[declared[index]] = true end
  return readOnly
end

return shadow
