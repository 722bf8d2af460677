-- The commands that take the lowest or the highest members of a sorted set.
-- The blocking forms never block here: if they find nothing, the proxy has Redis run them.
local errors = require('common.errors')
local runs = require('commands.segment_runs')
local segmented = require('commands.segmented')
local trimming = require('storage.trimming')
local words = require('commands.zsets.words')

local pops = {}

-- Returns members and scores in turn.
local function pop(store, isHighest, count)
  local size = store.state.count
  count = math.min(count, size)
  if count == 0 then return {} end
  local from = isHighest and size - count or 0
  local popped = runs.elements(store, from, from + count - 1, isHighest, true)
  trimming.remove(store, from, from + count - 1)
  segmented.written(store, isHighest and 'zpopmax' or 'zpopmin')
  return popped
end

pops.ZPOPMIN = segmented.command('zset', true, function(store, argv)
  if argv[3] then words.check(argv) end
  return pop(store, argv[1] == 'ZPOPMAX', tonumber(argv[3] or 1))
end)
pops.ZPOPMAX = pops.ZPOPMIN

-- The first of the keys that exists and what was popped from it, or nothing.
local function popFirst(argv, first, last, isHighest, count)
  for at = first, last do
    local kind, store = segmented.locate(argv[at], 'zset', true)
    if store then return argv[at], pop(store, isHighest, tonumber(count)) end
    if kind == 'zset' then return argv[at], redis.call(isHighest and 'ZPOPMAX' or 'ZPOPMIN', argv[at], count) end
    if kind ~= 'none' then error(errors.WRONGTYPE) end
  end
end

pops.BZPOPMIN, pops.BZPOPMAX = segmented.blockingPop(popFirst, false), segmented.blockingPop(popFirst, true)

pops.ZMPOP, pops.BZMPOP = segmented.multiPops('ZMPOP', function(argv, first, last, side, count)
  local key, popped = popFirst(argv, first, last, side == 'MAX', count)
  if not key then return false end
  local paired = {}
  for at = 1, #popped, 2 do paired[(at + 1) / 2] = { popped[at], popped[at + 1] } end
  return { key, paired }
end)

return pops
