-- What Redis says of its memory and of its keys, with estimates for the commands that managed services block.
local errors = require('common.errors')

local introspection = {}

-- A field of a report such as INFO's, or nil. A plain search for its name is twenty times as fast as a pattern.
function introspection.field(report, name)
  local _, last = string.find(report, '\n' .. name .. ':', 1, true)
  return last and string.match(report, '^[^\r]*', last + 1)
end
local field = introspection.field

-- used_memory, maxmemory and its policy, or zeros for a user who may not ask.
function introspection.memory()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return 0, 0 end
  return tonumber(field(info, 'used_memory')), tonumber(field(info, 'maxmemory')), field(info, 'maxmemory_policy')
end

-- How many keys Redis has evicted since it started, or nil for a user who may not ask.
function introspection.evictedKeys()
  local info = redis.pcall('INFO', 'stats')
  return type(info) == 'string' and tonumber(field(info, 'evicted_keys')) or nil
end

-- OBJECT ENCODING. Where a managed service blocks that, it is 'hashtable' or nil: a scan takes a compact hash or
-- set in one step.
function introspection.encodingOf(key)
  local encoding = redis.pcall('OBJECT', 'ENCODING', key)
  if not errors.isError(encoding) then return encoding end
  local scan = ({ hash = 'HSCAN', set = 'SSCAN' })[redis.call('TYPE', key).ok]
  return scan and redis.call(scan, key, 0, 'COUNT', 1)[1] ~= '0' and 'hashtable' or nil
end

-- MEMORY USAGE, or 0 for no key. Where that is blocked, it is estimated from a few entries.
function introspection.bytesOf(key)
  local bytes = redis.pcall('MEMORY', 'USAGE', key)
  if type(bytes) ~= 'table' then return bytes or 0 end
  local kind = redis.call('TYPE', key).ok
  local how = ({
    hash = { 'HLEN', 'HRANDFIELD', 8, 'WITHVALUES' }, set = { 'SCARD', 'SRANDMEMBER', 8 },
    zset = { 'ZCARD', 'ZRANDMEMBER', 8 }, list = { 'LLEN', 'LRANGE', 0, 7 },
  })[kind]
  if not how then return kind == 'none' and 0 or 56 + #key + (kind == 'string' and redis.call('STRLEN', key) or 0) end
  local size, sample = redis.call(how[1], key), table.concat(redis.call(how[2], key, unpack(how, 3)), '..')
  return 56 + #key + math.ceil(#sample * size / math.min(size, 8))
end

return introspection
