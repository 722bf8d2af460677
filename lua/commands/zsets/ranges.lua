-- Commands on a range of a big sorted set. Each range becomes two ranks: that of its first member, and the one after its last.
local ranks = require('storage.ranks')
local runs = require('commands.segment_runs')
local segmented = require('commands.segmented')
local trimming = require('storage.trimming')
local upstream = require('upstream')
local words = require('commands.zsets.words')

local byte, sub = string.byte, string.sub
local ranges = {}

local OPEN, LEAST_NAME, GREATEST_NAME = byte('('), byte('-'), byte('+')

local function rankOfScore(store, word, isUpper)
  local isOpen = byte(word) == OPEN
  return ranks.belowScore(store, words.score(isOpen and sub(word, 2) or word), isOpen ~= isUpper)
end

local function rankOfName(store, word, isUpper)
  local mark = byte(word)
  if mark == LEAST_NAME or mark == GREATEST_NAME then return mark == LEAST_NAME and 0 or store.state.count end
  return ranks.belowName(store, sub(word, 2), (mark == OPEN) ~= isUpper)
end

-- By the kind of range: whether a bound needs no check, and the ranks between two bounds.
local BY_RANK = {
  isUsual = words.isUsualInteger,
  between = function(store, start, stop)
    local size, first, last = store.state.count, tonumber(start), tonumber(stop)
    return math.max(first < 0 and size + first or first, 0), math.min(last < 0 and size + last + 1 or last + 1, size)
  end,
}
local BY_SCORE = {
  isUsual = function(word) return words.isUsualScore(byte(word) == OPEN and sub(word, 2) or word) end,
  between = function(store, min, max) return rankOfScore(store, min, false), rankOfScore(store, max, true) end,
}
local BY_NAME = {
  isUsual = function(word) return word == '-' or word == '+' or string.find(word, '^[[(]') ~= nil end,
  between = function(store, min, max) return rankOfName(store, min, false), rankOfName(store, max, true) end,
}

-- The options of ZRANGE and its older forms, which have some of them in their names.
local function optionsOf(argv, by, isReversed)
  local hasOnlyScores = not argv[5] or not argv[6] and by ~= BY_NAME and words.option(argv[5]) == 'WITHSCORES'
  if hasOnlyScores and by.isUsual(argv[3]) and by.isUsual(argv[4]) then return by, isReversed, argv[5] ~= nil end
  words.check(argv)
  local at, withScores, offset, limit = 5, false, nil, nil
  while argv[at] do
    local option = words.option(argv[at])
    if option == 'WITHSCORES' then
      withScores = true
    elseif option == 'REV' then
      isReversed = true
    elseif option == 'BYSCORE' or option == 'BYLEX' then
      by = option == 'BYSCORE' and BY_SCORE or BY_NAME
    elseif option == 'LIMIT' then
      offset, limit, at = tonumber(argv[at + 1]), tonumber(argv[at + 2]), at + 2
    else
      words.refuseOption(argv, option)
    end
    at = at + 1
  end
  return by, isReversed, withScores, offset, limit
end

-- A negative offset in LIMIT gives nothing, except on some servers, where it counts from the end of the range.
local function countsBack()
  local settings = upstream.settings
  return settings.valkey or settings.version >= 704 and settings.version < 806
end

-- Applies LIMIT to a range, from its end if it is reversed.
local function limited(from, to, isReversed, offset, limit)
  local size = to - from
  if offset < 0 then offset = countsBack() and size + offset >= 0 and size + offset or size end
  local count = math.min(size - offset, limit < 0 and size or limit)
  if isReversed then return to - offset - count, to - offset end
  return from + offset, from + offset + count
end

local function listing(namedKind, isNamedReversed)
  return segmented.command('zset', false, function(store, argv)
    local by, isReversed, withScores, offset, limit = optionsOf(argv, namedKind, isNamedReversed)
    if by == BY_RANK then
      local size, from, to = store.state.count, by.between(store, argv[3], argv[4])
      if isReversed then from, to = size - to, size - from end
      return runs.reply(store, from, to - 1, isReversed, withScores)
    end
    local from, to = by.between(store, argv[isReversed and 4 or 3], argv[isReversed and 3 or 4])
    if offset and from < to then from, to = limited(from, to, isReversed, offset, limit) end
    return runs.reply(store, from, to - 1, isReversed, withScores)
  end)
end

-- For a command whose only words are the key and two bounds.
local function ranksOf(store, argv, by)
  if not by.isUsual(argv[3]) or not by.isUsual(argv[4]) then words.check(argv) end
  return by.between(store, argv[3], argv[4])
end

local function counting(by)
  return segmented.command('zset', false, function(store, argv)
    local from, to = ranksOf(store, argv, by)
    return math.max(to - from, 0)
  end)
end

local function removing(by)
  return segmented.command('zset', true, function(store, argv)
    local from, to = ranksOf(store, argv, by)
    if from >= to then return 0 end
    trimming.remove(store, from, to - 1)
    segmented.written(store, string.lower(argv[1]))
    return to - from
  end)
end

ranges.ZRANGE, ranges.ZREVRANGE = listing(BY_RANK, false), listing(BY_RANK, true)
ranges.ZRANGEBYSCORE, ranges.ZREVRANGEBYSCORE = listing(BY_SCORE, false), listing(BY_SCORE, true)
ranges.ZRANGEBYLEX, ranges.ZREVRANGEBYLEX = listing(BY_NAME, false), listing(BY_NAME, true)
ranges.ZCOUNT, ranges.ZLEXCOUNT = counting(BY_SCORE), counting(BY_NAME)
ranges.ZREMRANGEBYRANK, ranges.ZREMRANGEBYSCORE = removing(BY_RANK), removing(BY_SCORE)
ranges.ZREMRANGEBYLEX = removing(BY_NAME)

return ranges
