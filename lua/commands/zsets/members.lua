-- The commands that look up, remove or pick single members of a sorted set.
local errors = require('common.errors')
local parts = require('commands.parts')
local scores = require('storage.scores')
local segmented = require('commands.segmented')
local segments = require('storage.segments')
local words = require('commands.zsets.words')

local members = {}

local MAX_PICKS = 2 ^ 24

local function reading(run)
  return segmented.command('zset', false, run)
end

members.ZCARD = reading(function(store) return store.state.count end)

members.ZSCORE = reading(function(store, argv) return scores.find(store, argv[3]) or false end)

members.ZMSCORE = reading(function(store, argv)
  local replies = {}
  for at = 3, #argv do replies[at - 2] = scores.find(store, argv[at]) or false end
  return replies
end)

members.ZRANK = reading(function(store, argv)
  if argv[4] then words.check(argv) end
  local rank, score = scores.rankOf(store, argv[3])
  if not rank then return false end
  if argv[1] == 'ZREVRANK' then rank = store.state.count - 1 - rank end
  return argv[4] and { rank, score } or rank
end)
members.ZREVRANK = members.ZRANK

members.ZREM = segmented.command('zset', true, function(store, argv)
  local removed = 0
  for at = 3, #argv do
    local score = store.state.count > 0 and scores.find(store, argv[at])
    if score then
      scores.remove(store, argv[at], score)
      removed = removed + 1
    end
  end
  if removed > 0 then segmented.written(store, 'zrem') end
  return removed
end, parts.write)

-- Random ranks below `size`: `count` distinct ones, or minus `count` that may repeat.
local function pickRanks(size, count)
  local picks, swapped = {}, {}
  for at = 1, count < 0 and -count or math.min(count, size) do
    -- This shuffles the first few of all ranks, and notes only those that have changed places.
    local chosen = math.random(count < 0 and 1 or at, size)
    picks[at] = (swapped[chosen] or chosen) - 1
    if count > 0 then swapped[chosen] = swapped[at] or at end
  end
  return picks
end

members.ZRANDMEMBER = reading(function(store, argv)
  if argv[3] then words.check(argv) end
  local count, width = tonumber(argv[3] or 1), argv[4] and 2 or 1
  if count < -MAX_PICKS then errors.refuse('too many random picks; the most is ' .. MAX_PICKS) end
  local picks, inOrder, entries, reply = pickRanks(store.state.count, count), {}, {}, {}
  for at, rank in ipairs(picks) do inOrder[at] = rank end
  -- In this order, each segment is decoded only once.
  table.sort(inOrder)
  for _, rank in ipairs(inOrder) do entries[rank] = entries[rank] or segments.range(store, rank, rank) end
  for at, rank in ipairs(picks) do
    for item = 1, width do reply[(at - 1) * width + item] = entries[rank][item] end
  end
  return argv[3] and reply or reply[1]
end)

return members
