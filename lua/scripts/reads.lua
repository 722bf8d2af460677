-- The commonest reads of a client's script, answered from a small packed key. Unpacking the key would be a write, which
-- Redis may refuse, and after which SCRIPT KILL no longer works. The proxy can answer every read, but a script must give
-- up and run again to ask it, which it cannot do in a transaction, and which no other command may be pipelined behind.
-- A reader takes the key's items, the words, and how scores can be given: as 'text', as 'double' or not at all. It
-- returns nil for words that servers could read differently, or reject.
-- ANSWERED_IN_SCRIPT in src/rewrite/scripts/known-commands.ts has the same names.
local errors = require('common.errors')
local records = require('storage.records')

local readers, types = {}, {}

local function define(kind, byName)
  for name, read in pairs(byName) do readers[name], types[name] = read, kind end
end

local function integerOf(word)
  return word and #word < 16 and (word == '0' or string.find(word, '^%-?[1-9]%d*$')) and tonumber(word) or nil
end

-- The index of the item that equals a word, among the first of each `width` items.
local function find(items, width, word)
  for at = 1, #items, width do
    if items[at] == word then return at end
  end
end

local function every(items, first, step)
  local picked = {}
  for at = first, #items, step do picked[#picked + 1] = items[at] end
  return picked
end

local function valueOf(items, name)
  local at = find(items, 2, name)
  return at and items[at + 1] or false
end

local function isMember(items, member) return find(items, 1, member) and 1 or 0 end

local function forOne(read)
  return function(items, argv) return read(items, argv[3]) end
end

local function forEach(read)
  return function(items, argv)
    local replies = {}
    for at = 3, #argv do replies[at - 2] = read(items, argv[at]) end
    return replies
  end
end

local function count(items) return #items end
local function countPairs(items) return #items / 2 end

-- The first and last entry, counted from 1, of the inclusive indexes in the third and fourth words.
local function indexRange(argv, length)
  local start, stop = integerOf(argv[3]), integerOf(argv[4])
  if not start or not stop then return nil end
  return math.max(start < 0 and length + start or start, 0) + 1, math.min(stop < 0 and length + stop + 1 or stop + 1, length)
end

define('string', { STRLEN = function(items) return #(items[1] or '') end })

define('hash', {
  HGET = forOne(valueOf), HMGET = forEach(valueOf), HLEN = countPairs,
  HEXISTS = forOne(function(items, field) return find(items, 2, field) and 1 or 0 end),
  HSTRLEN = forOne(function(items, field) return #(valueOf(items, field) or '') end),
  HGETALL = function(items) return every(items, 1, 1) end,
  HKEYS = function(items) return every(items, 1, 2) end,
  HVALS = function(items) return every(items, 2, 2) end,
})

define('set', {
  SISMEMBER = forOne(isMember), SMISMEMBER = forEach(isMember), SCARD = count,
  SMEMBERS = function(items) return every(items, 1, 1) end,
})

define('list', {
  LLEN = count,
  LINDEX = forOne(function(items, word)
    local index = integerOf(word)
    return index and (items[index < 0 and #items + index + 1 or index + 1] or false)
  end),
  LPOS = function(items, argv)
    if argv[4] then return nil end
    local at = find(items, 1, argv[3])
    return at and at - 1 or false
  end,
  LRANGE = function(items, argv)
    local picked, first, last = {}, indexRange(argv, #items)
    if not first then return nil end
    for at = first, last do picked[#picked + 1] = items[at] end
    return picked
  end,
})

-- A bound of a range of scores, and whether it is left out.
local function boundOf(word)
  local bracket, text = string.match(word, '^(%(?)(.*)$')
  local isDecimal = #text < 32 and string.find((string.gsub(text, 'e[-+]%d%d$', '')), '^%-?%d+%.?%d*$')
  return (isDecimal or string.find(text, '^[-+]?inf$')) and tonumber(text), bracket == '('
end

-- As indexRange, for the entries whose scores are between two bounds.
local function scoreRange(items, minWord, maxWord)
  local min, skipsMin = boundOf(minWord)
  local max, skipsMax = boundOf(maxWord)
  if not min or not max then return nil end
  local first, last = 1, 0
  for entry = 1, #items / 2 do
    local score = tonumber(items[2 * entry])
    if score < min or skipsMin and score == min then first = entry + 1 end
    if score < max or not skipsMax and score == max then last = entry end
  end
  return first, last
end

-- The options of ZRANGE and its older forms, which have some of them in their names.
local function rangeOptions(argv)
  local options, at = { REV = string.find(argv[1], 'REV'), BYSCORE = string.find(argv[1], 'BYSCORE') }, 5
  while argv[at] do
    local word = string.upper(argv[at])
    local isFlag = word == 'WITHSCORES' or argv[1] == 'ZRANGE' and (word == 'REV' or word == 'BYSCORE')
    if options[word] or not isFlag and word ~= 'LIMIT' then return nil end
    options[word] = isFlag or { offset = integerOf(argv[at + 1]), count = integerOf(argv[at + 2]) }
    at = at + (isFlag and 1 or 3)
  end
  local limit = options.LIMIT
  return (not limit or options.BYSCORE and limit.count and (limit.offset or -1) >= 0) and options or nil
end

local function asDouble(score) return score and { double = tonumber(score) } end

local function range(items, argv, scoreForm)
  local options, size = rangeOptions(argv), #items / 2
  if not options or options.WITHSCORES and not scoreForm then return nil end
  local first, last
  if options.BYSCORE then
    first, last = scoreRange(items, argv[options.REV and 4 or 3], argv[options.REV and 3 or 4])
    if first and options.REV then first, last = size + 1 - last, size + 1 - first end
  else
    first, last = indexRange(argv, size)
  end
  if not first then return nil end
  local picked, limit = {}, options.LIMIT
  if limit then first = first + limit.offset end
  if limit and limit.count >= 0 then last = math.min(last, first + limit.count - 1) end
  for place = first, last do
    local entry = options.REV and size + 1 - place or place
    local member, score = items[2 * entry - 1], options.WITHSCORES and items[2 * entry]
    picked[#picked + 1] = score and scoreForm == 'double' and { member, asDouble(score) } or member
    if score and scoreForm == 'text' then picked[#picked + 1] = score end
  end
  return picked
end

local function rank(items, argv)
  if argv[4] then return nil end
  local at = find(items, 2, argv[3])
  return at and (argv[1] == 'ZRANK' and at - 1 or #items - at - 1) / 2 or false
end

local function doubleOf(items, member) return asDouble(valueOf(items, member)) end

-- `repeating` is forOne or forEach.
local function scores(repeating)
  return function(items, argv, scoreForm)
    if scoreForm then return repeating(scoreForm == 'text' and valueOf or doubleOf)(items, argv) end
  end
end

define('zset', {
  ZCARD = countPairs, ZRANK = rank, ZREVRANK = rank,
  ZSCORE = scores(forOne), ZMSCORE = scores(forEach),
  ZRANGE = range, ZREVRANGE = range, ZRANGEBYSCORE = range, ZREVRANGEBYSCORE = range,
  ZCOUNT = function(items, argv)
    local first, last = scoreRange(items, argv[3], argv[4])
    return first and math.max(last - first + 1, 0)
  end,
})

local MAX_KEPT_RECORDS = 64
local kept, keptCount = {}, 0

-- A script tends to read a key more than once.
local function itemsOf(value)
  if type(value) == 'string' then return { value } end
  local name = records.codingOf(value) .. value.stored
  if kept[name] then return kept[name] end
  if keptCount == MAX_KEPT_RECORDS then kept, keptCount = {}, 0 end
  kept[name], keptCount = records.itemsOf(value), keptCount + 1
  return kept[name]
end

-- Scores are stored as the server that packed them printed them, and Redis 7.2 began to print them shorter.
local function hasOwnScores(record)
  return (string.byte(record.stored, 2) >= 128) == (redis.REDIS_VERSION_NUM < 0x70200)
end

-- Takes what keys.locate found. Returns nil, or the reply, in which only scores have the types of RESP3.
return function(argv, value, protocol)
  local read, kind = readers[argv[1]], records.typeOf(value)
  if not read then return nil end
  -- Redis may find fault with the words before it looks at the type.
  if kind ~= types[argv[1]] then return read({}, argv, 'text') ~= nil and errors.WRONGTYPE or nil end
  return read(itemsOf(value), argv, kind == 'zset' and (protocol == 3 and 'double' or hasOwnScores(value) and 'text'))
end
