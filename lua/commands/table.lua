-- Finds a command's handler, loading only the module that has it.
local context = require('context')
local keys = require('storage.keys')

local commands = {}

-- A write says which words are its keys: up to `last` (0 for all), every `step`. One that treats a key as a
-- whole is `outer`: done to a head, it raises the right events as it is. Redis refuses one that `grows` when it is full.
local ONE, ADD = { last = 2, step = 1 }, { last = 2, step = 1, grows = true }

local GROUPS = {
  { 'strings', ' GET MGET ' },
  { 'strings', ' SET SETEX PSETEX SETNX ', { last = 2, step = 1, outer = true, grows = true } },
  { 'strings', ' MSET MSETNX ', { last = 0, step = 2, outer = true, grows = true } },
  { 'strings', ' GETSET INCR DECR INCRBY DECRBY INCRBYFLOAT ', ADD },
  { 'strings', ' GETDEL GETEX ', ONE },
  { 'hashes', ' HGET HMGET HEXISTS HSTRLEN HLEN HGETALL HKEYS HVALS HRANDFIELD HSCAN HTTL HPTTL HEXPIRETIME HPEXPIRETIME ' },
  { 'hashes', ' HSET HMSET HSETNX HINCRBY HINCRBYFLOAT HEXPIRE HPEXPIRE HEXPIREAT HPEXPIREAT ', ADD },
  { 'hashes', ' HDEL HPERSIST ', ONE },
  { 'sets', ' SISMEMBER SMISMEMBER SCARD SMEMBERS SRANDMEMBER SSCAN SINTER SINTERCARD SUNION SDIFF ' },
  { 'sets', ' SADD ', ADD },
  { 'sets', ' SREM SPOP ', ONE },
  { 'sets', ' SMOVE ', { last = 3, step = 1 } },
  { 'generic', ' TYPE EXISTS TOUCH TTL PTTL EXPIRETIME PEXPIRETIME OBJECT MEMORY SORT SORT_RO PING ' },
  { 'generic', ' EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST ', { last = 2, step = 1, outer = true } },
  { 'generic', ' DEL UNLINK RENAME RENAMENX ', { last = 0, step = 1, outer = true } },
  { 'ranges', ' STRLEN GETRANGE SUBSTR GETBIT BITCOUNT BITPOS ' },
  { 'ranges', ' SETBIT SETRANGE APPEND ', ADD },
  { 'bitfields', ' BITFIELD_RO ' },
  { 'bitfields', ' BITFIELD ', ADD },
  { 'keyspace', ' SCAN KEYS DBSIZE RANDOMKEY SWAPDB SLOTS ' },
}

local MODULES = {
  strings = function() return require('commands.strings') end,
  hashes = function() return require('commands.hashes') end,
  sets = function() return require('commands.sets') end,
  generic = function() return require('commands.generic') end,
  ranges = function() return require('commands.ranges') end,
  bitfields = function() return require('commands.bitfields') end,
  keyspace = function() return require('commands.keyspace') end,
}

-- Both are filled in as commands are looked up, since a script starts afresh on every call.
local writes = {}
commands.writes = writes
commands.handlers = setmetatable({}, { __index = function(known, name)
  local word = ' ' .. name .. ' '
  for _, group in ipairs(GROUPS) do
    if string.find(group[2], word, 1, true) then
      known[name], writes[name] = MODULES[group[1]]()[name], group[3]
      return rawget(known, name)
    end
  end
end })

-- These read their result back as text, so Redis must not be left to answer them alone.
local WIDE = { INCR = true, DECR = true, INCRBY = true, DECRBY = true, HINCRBY = true, BITFIELD = true }

function commands.run(argv, namespace, hash)
  local handler = commands.handlers[argv[1]]
  local write = context.plainOnly and writes[argv[1]]
  if write then
    for index = 2, write.last == 0 and #argv or write.last, write.step do keys.unpack(argv[index], nil, write.outer) end
    if not write.outer and not WIDE[argv[1]] then return context.native(argv) end
  end
  return handler(argv, namespace, hash)
end

return commands
