-- Commands that may have more words than one redis.call can take.
local errors = require('common.errors')

-- Lua's stack holds about 8,000 values. The size is even, so that pairs stay together.
local PART = 4000
local calls = { PART = PART, OK = { ok = 'OK' } }

-- Runs `name key list[from]...` for a list of any length. Counts are summed and arrays joined.
function calls.callWith(name, key, list, from)
  if #list <= PART and #list >= (from or 1) then return redis.call(name, key, unpack(list, from)) end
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
local DIVISIBLE = { HSET = 2, HMSET = 2, HDEL = 1, HMGET = 1, SADD = 1, SREM = 1, SMISMEMBER = 1, ZMSCORE = 1,
  ZREM = 1, GEOPOS = 1, GEOHASH = 1 }

-- Set by storage.wholeness while a key that counts as evicted is still in Redis, because only calls that may not write
-- have met it. For such a key it gives a name that does not exist, and otherwise nil.
calls.standInFor = nil

-- The name under which to ask Redis about a client's key.
function calls.nameFor(key)
  return calls.standInFor and calls.standInFor(key) or key
end

local function withStandIns(argv)
  local standIns, words = {}, {}
  for _, key in ipairs(#argv <= PART and redis.pcall('COMMAND', 'GETKEYS', unpack(argv)) or { argv[2] }) do
    standIns[key] = calls.standInFor(key)
  end
  for at, word in ipairs(argv) do words[at] = at > 1 and standIns[word] or word end
  return words
end

-- Lets Redis run the command itself. An error comes back as the reply.
function calls.native(argv)
  if calls.standInFor then argv = withStandIns(argv) end
  if #argv <= PART or not DIVISIBLE[argv[1]] then return redis.pcall(unpack(argv)) end
  if #argv % DIVISIBLE[argv[1]] ~= 0 then return redis.pcall(unpack(argv, 1, 5)) end
  return errors.attempt(calls.callWith, argv[1], argv[2], argv, 3)
end

return calls
