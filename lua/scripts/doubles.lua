-- The reply of a sorted-set handler as a script gets it after redis.setresp(3): a score is a double, and goes in a pair
-- with its member. src/rewrite/score-shapes.ts does the same for clients.
local lists = require('common.lists')

local ONE_SCORE = lists.setOf({ 'ZADD', 'ZINCRBY', 'ZSCORE' })
local ENDS_IN_SCORE = lists.setOf({ 'ZRANK', 'ZREVRANK', 'ZPOPMIN', 'ZPOPMAX', 'BZPOPMIN', 'BZPOPMAX' })

local function asDouble(score)
  return type(score) == 'string' and { double = tonumber(score) } or score
end

local function hasPairs(argv)
  if string.find(argv[1], '^ZPOP') then return argv[3] ~= nil end
  if argv[1] == 'ZRANDMEMBER' then return argv[4] ~= nil end
  for at = 5, string.find(argv[1], '^Z%u*RANGE') and #argv or 0 do
    if string.upper(argv[at]) == 'WITHSCORES' then return true end
  end
end

-- A reply that has its doubles already stays as it is.
return function(argv, reply)
  local name = argv[1]
  if ONE_SCORE[name] then return asDouble(reply) end
  if type(reply) ~= 'table' or reply[1] == nil then return reply end
  if hasPairs(argv) and type(reply[1]) == 'string' then
    local paired = {}
    for at = 1, #reply, 2 do paired[(at + 1) / 2] = { reply[at], asDouble(reply[at + 1]) } end
    return paired
  end
  if ENDS_IN_SCORE[name] then reply[#reply] = asDouble(reply[#reply]) end
  for at = 1, name == 'ZMSCORE' and #reply or 0 do reply[at] = asDouble(reply[at]) end
  for _, pair in ipairs(string.find(name, 'ZMPOP$') and reply[2] or lists.NONE) do pair[2] = asDouble(pair[2]) end
  return reply
end
