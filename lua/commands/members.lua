-- What the hash and set commands share. A set's members are fields with an empty value.
local calls = require('common.calls')
local collections = require('storage.collections')
local entries = require('storage.entries')
local errors = require('common.errors')
local events = require('storage.events')
local keys = require('storage.keys')
local listeners = require('listeners')
local lists = require('common.lists')
local many = require('storage.many')
local parts = require('commands.parts')
local remainders = require('storage.remainders')

local call, native = redis.call, calls.native
local members = {
  -- Called with each store that a command reads.
  onRead = nil,
}

local WORDS = {
  hash = { add = 'HSET', size = 'HLEN', all = 'HGETALL', random = 'HRANDFIELD', scan = 'HSCAN' },
  set = { add = 'SADD', size = 'SCARD', all = 'SMEMBERS', random = 'SRANDMEMBER', scan = 'SSCAN' },
}
members.WORDS = WORDS

-- The event that each write raises, if it changes anything. Others need a plain key for theirs.
local EVENTS = { HSET = 'hset', HMSET = 'hset', HSETNX = 'hset', HDEL = 'hdel', HINCRBY = 'hincrby',
  HINCRBYFLOAT = 'hincrbyfloat', SADD = 'sadd', SREM = 'srem', SPOP = 'spop' }

local function written(store, command)
  local key = store.state.owner
  collections.written(store)
  if not listeners.events then return end
  events.raise(key, EVENTS[command], store.state.kind == 'set' and 's' or 'h')
  if call('EXISTS', key) == 0 then events.raise(key, 'del', 'g') end
end

-- Lets Redis run the command on another key.
function members.runOn(key, argv)
  local own = argv[2]
  argv[2] = key
  local reply = native(argv)
  argv[2] = own
  return reply
end

-- Makes a command of `run(store, argv, hash)`, which serves a packed collection of the kind. For the
-- other forms Redis gives the answer or the error. `role` is 'read', 'write', or 'add' if it may grow.
function members.command(kind, role, run)
  return function(argv, namespace, hash)
    local key = argv[2]
    local form, found = keys.locateUnpacked(key, namespace)
    if form == 'head' and found.state.kind == kind then
      if role == 'read' or not listeners.events or EVENTS[argv[1]] and not events.needPlainKeys() then
        if role == 'read' and members.onRead then members.onRead(found) end
        local reply, changed = run(found, argv, hash)
        if changed then written(found, argv[1]) end
        return reply
      end
      keys.unpack(key)
    end
    local reply = (argv[calls.PART + 1] and parts.write or native)(argv)
    local mayHaveGrown = role == 'add' and not errors.isError(reply) and (reply ~= 0 or argv[1] == 'HSET')
    if mayHaveGrown and not events.needPlainKeys() then
      collections.grown(key, kind, namespace, #argv)
    end
    return reply
  end
end

-- The value of a field of the remainder, or false.
local function getPlain(store, field)
  if store.state.kind == 'set' then return call('SISMEMBER', store.remainder, field) == 1 and '' end
  return call('HGET', store.remainder, field)
end

-- The value of a field, or false.
function members.get(store, field, hash)
  -- A field of the remainder does not need its shard, which may be lost.
  local plain = store.state.lacksParts and getPlain(store, field)
  return plain or entries.get(store, field, hash) or remainders.exists(store) and getPlain(store, field)
end

-- Appends a reply for each word after the key: a hash's value or false, or a set's 1 or 0.
function members.getEach(store, argv, hashes, replies)
  local get, before, isSet = many.reader(store), #replies - 2, store.state.kind == 'set'
  local lacksParts = store.state.lacksParts
  local hasRemainder = not lacksParts and remainders.exists(store)
  if lacksParts then get = members.get end
  for index = 3, #argv do
    local value = get(store, argv[index], hashes[index - 2]) or hasRemainder and getPlain(store, argv[index])
    replies[before + index] = isSet and (value and 1 or 0) or value
  end
end

-- HMGET and SMISMEMBER.
function members.getAll(store, argv, hashes)
  local replies = {}
  members.getEach(store, argv, hashes or lists.NONE, replies)
  return replies
end

-- Returns 1 for a new field and 0 for one that was there. A field in the remainder stays in it.
-- `put` is from many.writer, for a caller that has one.
function members.put(store, field, hash, value, put)
  if remainders.exists(store) and remainders.has(store, field) then
    return store.state.kind == 'set' and 0 or call('HSET', store.remainder, field, value)
  end
  local isPacked, existed = (put or entries.put)(store, field, hash, value)
  if not isPacked then existed = remainders.put(store, field, hash, value) end
  return existed and 0 or 1
end

-- HSET and SADD. Returns how many fields are new.
function members.putAll(store, argv, hashes)
  local step = store.state.kind == 'set' and 1 or 2
  local added, put = 0, argv[3 + step] and many.writer(store)
  for index = 3, #argv, step do
    local hash = hashes and hashes[(index - 3) / step + 1]
    added = added + members.put(store, argv[index], hash, step == 1 and '' or argv[index + 1], put)
  end
  return added
end

function members.remove(store, field, hash)
  if entries.remove(store, field, hash) then return 1 end
  return remainders.exists(store) and remainders.has(store, field) and remainders.remove(store, { field }) or 0
end

-- HDEL and SREM.
function members.removeAll(store, argv, hashes)
  local removed = 0
  for index = 3, #argv do removed = removed + members.remove(store, argv[index], hashes and hashes[index - 2]) end
  return removed, removed > 0
end

return members
