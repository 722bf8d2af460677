-- A write to a plain collection may have more words than one redis.call can take. It is then run in parts, of which
-- subscribers must hear only once.
local calls = require('common.calls')
local errors = require('common.errors')
local events = require('storage.events')

local parts = {}

local WORDS_AN_ITEM = { HSET = 2, HMSET = 2, HDEL = 1, SADD = 1, SREM = 1, ZADD = 2, ZREM = 1, LPUSH = 1, RPUSH = 1,
  LPUSHX = 1, RPUSHX = 1 }
-- This leaves room for the name, the key and ZADD's flags, and keeps pairs together.
local ITEM_WORDS = calls.PART / 2

local function runMuted(part)
  local reply
  events.muted(part[2], function() reply = calls.native(part) end, 'w')
  -- Only the removal of the last items deletes a key, so no later part finds anything to remove.
  local isEmptied = type(reply) == 'number' and reply > 0 and redis.call('EXISTS', part[2]) == 0
  if isEmptied then events.raise(part[2], 'del', 'g') end
  return reply
end

-- As calls.native. The items start at word `first`, or else just after the key.
function parts.write(argv, first)
  local name, width = argv[1], WORDS_AN_ITEM[argv[1]]
  first = first or 3
  if #argv <= calls.PART or not width or (#argv - first + 1) % width ~= 0 then return calls.native(argv) end
  local isCount, total, isAnnounced = name ~= 'HMSET' and not string.find(name, 'PUSH'), 0, false
  for from = first, #argv, ITEM_WORDS do
    local part = { unpack(argv, 1, first - 1) }
    for at = from, math.min(from + ITEM_WORDS - 1, #argv) do part[#part + 1] = argv[at] end
    local reply = (isAnnounced and runMuted or calls.native)(part)
    if errors.isError(reply) then return reply end
    total, isAnnounced = isCount and total + reply or reply, isAnnounced or reply ~= 0 or name == 'HSET'
  end
  return total
end

return parts
