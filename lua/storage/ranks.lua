-- Where a score or a name falls in a big sorted set: how many members come before it.
local directory = require('storage.directory')
local segments = require('storage.segments')

local call, isBefore = redis.call, directory.isBefore
local ranks = {}

-- How many of `count` entries pass a test of their offset, given that those which do come first.
local function countPassing(count, passes)
  local low, high = 0, count
  while low < high do
    local middle = math.floor((low + high) / 2)
    if passes(middle) then low = middle + 1 else high = middle end
  end
  return low
end

-- The number of members whose score is below this one. With `orEqual`, those that have it count too.
function ranks.belowScore(store, score, orEqual)
  if score == (orEqual and math.huge or -math.huge) then return orEqual and store.state.count or 0 end
  local function isBelow(other) return other < score or orEqual and other == score end
  local segment = directory.search(store, isBelow)
  local before = directory.rankOf(segment)
  if segments.isPlain(store, segment.id) then
    return before + call('ZCOUNT', segment.key, '-inf', string.format(orEqual and '%.17g' or '(%.17g', score))
  end
  local items = segments.itemsOf(store, segment)
  return before + countPassing(#items / 2, function(offset) return isBelow(tonumber(items[2 * offset + 2])) end)
end

-- The number of members whose name is before this one, in the order of bytes. As in Redis, the result means something
-- only if the names are in that order, which they are where all scores are equal.
function ranks.belowName(store, name, orEqual)
  local function isBelow(other) return isBefore(other, name) or orEqual and other == name end
  local commonScore, haveOneScore = nil, true
  local segment = directory.search(store, function(score, prefix)
    commonScore = commonScore or score
    haveOneScore = haveOneScore and score == commonScore and prefix ~= ''
    return isBelow(prefix)
  end)
  -- The bound between two scores says nothing of names, so the members themselves must be asked.
  if not haveOneScore then
    return countPassing(store.state.count, function(rank) return isBelow(segments.range(store, rank, rank)[1]) end)
  end
  local before = directory.rankOf(segment)
  if segments.isPlain(store, segment.id) then
    return before + call('ZLEXCOUNT', segment.key, '-', (orEqual and '[' or '(') .. name)
  end
  local items = segments.itemsOf(store, segment)
  return before + countPassing(#items / 2, function(offset) return isBelow(items[2 * offset + 1]) end)
end

return ranks
