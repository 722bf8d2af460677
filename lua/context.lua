-- What one call into the engine knows, and the few ways in which it talks to Redis.
local context = {
  -- { entries, value, integers, bulk, clustered, fieldExpiry, eviction = 'none' | 'volatile' | 'all' }
  -- `bases` is set where storage.copies keeps copies of manifests.
  settings = {},
  -- Keyspace events or client tracking are on, so writes go to plain keys, where Redis announces them.
  plainWrites = false,
  events = false,
  -- No proxy has a client that uses tracking. A script does not know.
  isUntracked = false,
  -- Inside a script, which has its own copy of these modules, keeps nothing and cannot see the roster.
  inScript = false,
  -- Replies go to a client's script, and not to a proxy that will reshape them.
  answersScript = false,
  db = 0,
  -- On a Cluster, the place of this command's keys, where the proxy has given their slot.
  place = false,
  -- Key to the number of pins on it. Nothing packs a pinned key. One in `bigPins` may get a head, but no record.
  pins = {},
  bigPins = {},
  -- The ids of the codings that the calling proxy can decode.
  callerCodings = {},
  -- The roster has been lost, and a member may count on pins that it has not taken again.
  lacksPins = false,
  -- The largest double that is still a 64-bit integer.
  LARGEST = 2 ^ 63 - 1024,
  -- Stands for a list that was not given.
  NONE = {},
  OK = { ok = 'OK' },
  WRONGTYPE = { err = 'WRONGTYPE Operation against a key holding the wrong kind of value' },
  SYNTAX = { err = 'ERR syntax error' },
  NOT_INTEGER = { err = 'ERR value is not an integer or out of range' },
}

-- Lua's stack holds about 8,000 values. The size is even, so that pairs stay together.
local PART = 4000
context.PART = PART
local now

-- Drops all that was read from Redis. Stores must have been saved.
function context.reset()
  context.stores = {}
  context.heads = {}
  context.place = false
end

function context.forgetTime()
  now = nil
end

local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Redis's clock in milliseconds, still for the whole call or transaction.
function context.now()
  now = now or clock()
  return now
end

-- The expiry for a key that changes its form. Redis deletes at once a key whose time is up, though it keeps any other
-- until a script or transaction has ended.
function context.stillToCome(expiresAt)
  return math.max(expiresAt, clock() + 2)
end

-- used_memory and maxmemory, or zeros for a user who may not ask.
function context.memory()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return 0, 0 end
  return tonumber(string.match(info, 'used_memory:(%d+)')), tonumber(string.match(info, 'maxmemory:(%d+)'))
end

-- Redis versions differ in how they print a Lua number.
function context.decimal(number)
  return string.format('%d', number)
end

-- The text of an index or an offset, which is quicker to look up than to print.
context.indexes = setmetatable({}, { __index = function(known, index)
  known[index] = context.decimal(index)
  return known[index]
end })

-- Whether Redis would take the text as a 64-bit integer.
function context.isInteger(text)
  if not string.find(text, '^%-?[1-9]%d*$') then return text == '0' end
  if string.byte(text) == 45 then return #text < 20 or (#text == 20 and string.sub(text, 2) <= '9223372036854775808') end
  return #text < 19 or (#text == 19 and text <= '9223372036854775807')
end

-- The number that the text stands for, rounded past 2^53, or nil.
function context.integer(text)
  return text and context.isInteger(text) and tonumber(text) or nil
end

function context.isError(reply)
  return type(reply) == 'table' and reply.err ~= nil
end

-- OBJECT ENCODING. Where a managed service blocks that, it is 'hashtable' or nil: a scan takes a compact hash or
-- set in one step.
function context.encodingOf(key)
  local encoding = redis.pcall('OBJECT', 'ENCODING', key)
  if not context.isError(encoding) then return encoding end
  local scan = ({ hash = 'HSCAN', set = 'SSCAN' })[redis.call('TYPE', key).ok]
  return scan and redis.call(scan, key, 0, 'COUNT', 1)[1] ~= '0' and 'hashtable' or nil
end

-- MEMORY USAGE, or 0 for no key. Where that is blocked, it is estimated from a few entries.
function context.bytesOf(key)
  local bytes = redis.pcall('MEMORY', 'USAGE', key)
  if not context.isError(bytes) then return bytes or 0 end
  local kind = redis.call('TYPE', key).ok
  local how = ({
    hash = { 'HLEN', 'HRANDFIELD', 8, 'WITHVALUES' }, set = { 'SCARD', 'SRANDMEMBER', 8 },
    zset = { 'ZCARD', 'ZRANDMEMBER', 8 }, list = { 'LLEN', 'LRANGE', 0, 7 },
  })[kind]
  if not how then return kind == 'none' and 0 or 56 + #key + (kind == 'string' and redis.call('STRLEN', key) or 0) end
  local size, sample = redis.call(how[1], key), table.concat(redis.call(how[2], key, unpack(how, 3)), '..')
  return 56 + #key + math.ceil(#sample * size / math.min(size, 8))
end

-- Runs `name key list[from]...` for a list of any length. Counts are summed and arrays joined.
function context.callWith(name, key, list, from)
  local merged
  for first = from or 1, #list, PART do
    local reply = redis.call(name, key, unpack(list, first, math.min(first + PART - 1, #list)))
    if merged == nil or type(reply) == 'table' and reply.ok then
      merged = reply
    elseif type(reply) == 'number' then
      merged = merged + reply
    else
      for _, item in ipairs(reply) do merged[#merged + 1] = item end
    end
  end
  return merged
end

-- Commands on one key that can be run in parts, with the number of words to each item.
local DIVISIBLE = { HSET = 2, HMSET = 2, HDEL = 1, HMGET = 1, SADD = 1, SREM = 1, SMISMEMBER = 1 }

-- Lets Redis run the command itself. An error comes back as the reply.
function context.native(argv)
  if #argv <= PART or not DIVISIBLE[argv[1]] then return redis.pcall(unpack(argv)) end
  if #argv % DIVISIBLE[argv[1]] ~= 0 then return redis.pcall(unpack(argv, 1, 5)) end
  return context.attempt(context.callWith, argv[1], argv[2], argv, 3)
end

function context.refuse(message)
  error({ err = 'ERR Shardlet: ' .. message })
end

-- Runs a function, and returns an error that it raises as a reply.
function context.attempt(run, ...)
  local succeeded, result = pcall(run, ...)
  if succeeded or type(result) == 'table' then return result end
  return { err = string.find(result, '^[%u-]+ ') and result or 'ERR Shardlet: ' .. result }
end

context.reset()
return context
