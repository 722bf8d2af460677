-- Finds a command's handler, loading only the module that has it.
local context = require('context')
local keys = require('storage.keys')

local moduleOf, writes = {}, {}
local commands = { writes = writes }

-- A write says which words are its keys: up to `last` (0 for all), every `step`. One that treats a
-- key as a whole is `outer`: done to a head, it raises the right events as it is.
local CONTENT, OUTER = { last = 2, step = 1 }, { last = 2, step = 1, outer = true }

local function declare(module, write, list)
  for name in string.gmatch(list, '%S+') do moduleOf[name], writes[name] = module, write end
end

declare('strings', nil, 'GET MGET')
declare('strings', OUTER, 'SET SETEX PSETEX SETNX')
declare('strings', { last = 0, step = 2, outer = true }, 'MSET MSETNX')
declare('strings', CONTENT, 'GETSET GETDEL GETEX INCR DECR INCRBY DECRBY INCRBYFLOAT')
declare('ranges', nil, 'STRLEN GETRANGE SUBSTR GETBIT BITCOUNT BITPOS')
declare('ranges', CONTENT, 'SETBIT SETRANGE APPEND')
declare('bitfields', nil, 'BITFIELD_RO')
declare('bitfields', CONTENT, 'BITFIELD')
declare('hashes', nil, 'HGET HMGET HEXISTS HSTRLEN HLEN HGETALL HKEYS HVALS HRANDFIELD HSCAN HTTL HPTTL HEXPIRETIME HPEXPIRETIME')
declare('hashes', CONTENT, 'HSET HMSET HSETNX HDEL HINCRBY HINCRBYFLOAT HEXPIRE HPEXPIRE HEXPIREAT HPEXPIREAT HPERSIST')
declare('sets', nil, 'SISMEMBER SMISMEMBER SCARD SMEMBERS SRANDMEMBER SSCAN SINTER SINTERCARD SUNION SDIFF')
declare('sets', CONTENT, 'SADD SREM SPOP')
declare('sets', { last = 3, step = 1 }, 'SMOVE')
declare('generic', nil, 'TYPE EXISTS TOUCH TTL PTTL EXPIRETIME PEXPIRETIME OBJECT MEMORY SORT SORT_RO')
declare('generic', OUTER, 'EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST')
declare('generic', { last = 0, step = 1, outer = true }, 'DEL UNLINK RENAME RENAMENX')
declare('keyspace', nil, 'SCAN KEYS DBSIZE RANDOMKEY SWAPDB SLOTS')

commands.handlers = setmetatable({}, { __index = function(known, name)
  local handler = moduleOf[name] and require('commands.' .. moduleOf[name])[name]
  known[name] = handler
  return handler
end })

-- These read their result back as text, so Redis must not be left to answer them alone.
local WIDE = { INCR = true, DECR = true, INCRBY = true, DECRBY = true, HINCRBY = true, BITFIELD = true }

function commands.run(argv, namespace, hash)
  local write = context.plainOnly and writes[argv[1]]
  if write then
    for index = 2, write.last == 0 and #argv or write.last, write.step do keys.unpack(argv[index], nil, write.outer) end
    if not write.outer and not WIDE[argv[1]] then return context.native(argv) end
  end
  return commands.handlers[argv[1]](argv, namespace, hash)
end

return commands
