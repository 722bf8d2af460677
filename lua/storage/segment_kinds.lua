-- What differs between the segments of a list and those of a sorted set, by the store's kind.
--   width                       The items to an entry. A sorted set's are a member and its score.
--   size                        The command that counts a plain one's entries.
--   mostEntries                 The most that a segment has, however short they are.
--   read(key, first, last)      The items at these offsets.
--   add(key, items, isAtFront)  Adds items that belong before, or after, all that are there.
--   remove(key, first, last)    Removes the entries at these offsets. In a list they are at one of its ends.
--   remover                     The command by which it does that.
local calls = require('common.calls')
local errors = require('common.errors')
local numbers = require('common.numbers')
local upstream = require('upstream')

local call, decimal = redis.call, numbers.decimal

local list = { width = 1, size = 'LLEN', remover = 'LTRIM', mostEntries = 512, typeIndex = 4 }

function list.read(key, first, last)
  return call('LRANGE', key, decimal(first), decimal(last))
end

function list.add(key, items, isAtFront)
  if not isAtFront then return calls.callWith('RPUSH', key, items) end
  local reversed = {}
  for at = 1, #items do reversed[at] = items[#items + 1 - at] end
  calls.callWith('LPUSH', key, reversed)
end

function list.remove(key, first, last)
  if first == 0 then call('LTRIM', key, decimal(last + 1), '-1') else call('LTRIM', key, '0', decimal(first - 1)) end
end

-- A segment is split when it has one entry too many, and must still be a listpack then.
local zset = { width = 2, size = 'ZCARD', remover = 'ZREMRANGEBYRANK', mostEntries = 120, typeIndex = 3 }

function zset.read(key, first, last)
  return call('ZRANGE', key, decimal(first), decimal(last), 'WITHSCORES')
end

-- A listpack drops the sign of -0 and a skip list keeps it. A long member makes Redis take the latter for good.
local LONG_MEMBER_BYTES = 4096

local function addAsSkipList(key, words)
  local long = redis.sha1hex(key) .. string.rep(' ', LONG_MEMBER_BYTES)
  if not redis.acl_check_cmd('ZREM', key, '') then errors.deny('ZREM') end
  call('ZADD', key, '0', long)
  local isAdded, failure = pcall(calls.callWith, 'ZADD', key, words)
  errors.twice(call, 'ZREM', key, long)
  if not isAdded then error(failure, 0) end
end

function zset.add(key, items)
  if not items[3] and items[2] ~= '-0' then return call('ZADD', key, items[2], items[1]) end
  local words, hasSignedZero = {}, false
  for at = 1, #items, 2 do
    words[at], words[at + 1] = items[at + 1], items[at]
    hasSignedZero = hasSignedZero or items[at + 1] == '-0'
  end
  if hasSignedZero then addAsSkipList(key, words) else calls.callWith('ZADD', key, words) end
end

function zset.remove(key, first, last)
  call('ZREMRANGEBYRANK', key, decimal(first), decimal(last))
end

-- From 7.2 on, Redis prints a whole score up to this size with all its digits.
local MAX_WHOLE_SCORE = 2 ^ 62

local function printScore(score)
  if upstream.settings.hasOldScores or score == 0 or math.abs(score) == math.huge then return string.format('%.17g', score) end
  if score % 1 == 0 and math.abs(score) <= MAX_WHOLE_SCORE then return decimal(score) end
  -- Redis prints a number that Lua passes to it as it does a score.
  return call('ECHO', score)
end

-- Changes scores that another version has printed, since 7.2 began to print them shorter.
function zset.reprint(items)
  for at = 2, #items, 2 do items[at] = printScore(tonumber(items[at])) end
end

return { list = list, zset = zset }
