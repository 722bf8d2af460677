-- Hash commands.
local calls = require('common.calls')
local collections = require('storage.collections')
local context = require('context')
local drafts = require('storage.drafts')
local entries = require('storage.entries')
local errors = require('common.errors')
local listings = require('commands.listings')
local members = require('commands.members')
local numbers = require('common.numbers')
local remainders = require('storage.remainders')
local stores = require('storage.stores')

local call, get = redis.call, members.get
local hashes = {}

local SAFE = 2 ^ 51

local function define(role, run, ...)
  local command = members.command('hash', role, run)
  for _, name in ipairs({ ... }) do hashes[name] = command end
end

define('read', function(store, argv, hash) return get(store, argv[3], hash) end, 'HGET')
define('read', function(store, argv, hash) return get(store, argv[3], hash) and 1 or 0 end, 'HEXISTS')
define('read', function(store, argv, hash) return #(get(store, argv[3], hash) or '') end, 'HSTRLEN')
define('read', collections.size, 'HLEN')
define('read', function(store, argv)
  return listings.reply(store, argv[1] ~= 'HVALS', argv[1] ~= 'HKEYS')
end, 'HGETALL', 'HKEYS', 'HVALS')

define('read', members.getAll, 'HMGET')

define('read', function(store, argv)
  local fields, verdict = listings.pickFor(store, argv)
  if not fields or not argv[4] then return verdict or argv[3] and fields or fields[1] end
  local items = {}
  for index, field in ipairs(fields) do items[2 * index - 1], items[2 * index] = field, get(store, field) end
  return items
end, 'HRANDFIELD')

function hashes.HSCAN(argv, namespace) return listings.scan('hash', argv, namespace) end

define('write', members.removeAll, 'HDEL')

define('add', function(store, argv, hashList)
  if #argv % 2 == 1 then return calls.native(argv) end
  local added = members.putAll(store, argv, hashList)
  return argv[1] == 'HSET' and added or calls.OK, true
end, 'HSET', 'HMSET')

define('add', function(store, argv, hash)
  if get(store, argv[3], hash) then return 0 end
  return members.put(store, argv[3], hash, argv[4]), true
end, 'HSETNX')

-- Redis does the arithmetic on a copy of the field, unless it is of small integers.
define('add', function(store, argv, hash)
  local field = argv[3]
  local old = entries.get(store, field, hash)
  if not old and remainders.exists(store) and remainders.has(store, field) then
    local reply = members.runOn(store.remainder, argv)
    return reply, not errors.isError(reply)
  end
  local number, step = numbers.integer(old or '0'), argv[1] == 'HINCRBY' and numbers.integer(argv[4])
  if number and step and math.abs(number) < SAFE and math.abs(step) < SAFE then
    members.put(store, field, hash, numbers.decimal(number + step))
    return number + step, true
  end
  local value
  local reply = drafts.use(store.place, function(draft)
    if old then call('HSET', draft, field, old) end
    local result = members.runOn(draft, argv)
    value = call('HGET', draft, field)
    return result
  end)
  if errors.isError(reply) then return reply end
  members.put(store, field, hash, value)
  return reply, true
end, 'HINCRBY', 'HINCRBYFLOAT')

local increment = hashes.HINCRBY

-- A result past 2^53 goes back as text, which the proxy turns into an integer reply.
function hashes.HINCRBY(argv, namespace, hash)
  local reply = increment(argv, namespace, hash)
  if type(reply) ~= 'number' or math.abs(reply) < SAFE or context.answersScript then return reply end
  return hashes.HGET({ 'HGET', argv[2], argv[3] }, namespace, hash)
end

-- Commands that list their FIELDS run on the remainder, which is where Redis expires fields.
local function firstField(argv)
  for index = 3, #argv do
    if string.upper(argv[index]) == 'FIELDS' then return index + 2 end
  end
  return #argv + 1
end

local function moveToRemainder(store, field)
  local value = entries.get(store, field)
  if value then remainders.put(store, field, nil, value) end
end

-- Whether a command has changed any field, by its reply. If it has not, a watch on the key must still hold.
local function hasChanged(argv, reply)
  if errors.isError(reply) then return false end
  if argv[1] == 'HSETEX' then return reply == 1 end
  local hasOption = firstField(argv) > 5 or #argv > 4 + #reply
  for _, outcome in ipairs(reply) do
    local isFound = type(outcome) == 'string'
    if isFound and (argv[1] == 'HGETDEL' or hasOption) or outcome == 1 or outcome == 2 then return true end
  end
  return false
end

define('write', function(store, argv)
  for index = firstField(argv), #argv, argv[1] == 'HSETEX' and 2 or 1 do moveToRemainder(store, argv[index]) end
  -- HSETEX can ask whether the key exists, so the remainder that stands for it has to.
  if argv[1] == 'HSETEX' and not remainders.exists(store) then moveToRemainder(store, listings.anyField(store)) end
  local reply = remainders.shrinking(store, members.runOn, store.remainder, argv)
  local isChanged = hasChanged(argv, reply)
  -- A big hash must keep a packed entry, which only a write sees to otherwise.
  if not isChanged and stores.count(store) == 0 then collections.unpack(store, math.huge) end
  return reply, isChanged
end, 'HEXPIRE', 'HPEXPIRE', 'HEXPIREAT', 'HPEXPIREAT', 'HGETEX', 'HSETEX', 'HGETDEL')

local function askRemainder(store, argv)
  local replies, first = members.runOn(store.remainder, argv), firstField(argv)
  if errors.isError(replies) then return replies end
  local changed = false
  for index = first, #argv do
    changed = changed or argv[1] == 'HPERSIST' and replies[index - first + 1] == 1
    if entries.get(store, argv[index]) then replies[index - first + 1] = -1 end
  end
  return replies, changed
end

define('read', askRemainder, 'HTTL', 'HPTTL', 'HEXPIRETIME', 'HPEXPIRETIME')
define('write', askRemainder, 'HPERSIST')

return hashes
