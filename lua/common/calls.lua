-- Commands that may have more words than one redis.call can take.
local errors = require('common.errors')

-- Lua's stack holds about 8,000 values. The size is even, so that pairs stay together.
local PART = 4000
local calls = { PART = PART, OK = { ok = 'OK' } }

-- Runs `name key list[from]...` for a list of any length. Counts are summed and arrays joined.
function calls.callWith(name, key, list, from)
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
  GEOPOS = 1, GEOHASH = 1 }

-- Lets Redis run the command itself. An error comes back as the reply.
function calls.native(argv)
  if #argv <= PART or not DIVISIBLE[argv[1]] then return redis.pcall(unpack(argv)) end
  if #argv % DIVISIBLE[argv[1]] ~= 0 then return redis.pcall(unpack(argv, 1, 5)) end
  return errors.attempt(calls.callWith, argv[1], argv[2], argv, 3)
end

return calls
