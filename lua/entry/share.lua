-- The background's share of Redis's time. All jobs of all proxies draw on this one account, so that together they keep
-- to the share however many there are.
local clock = require('common.clock')

local share = {}

-- Timers are coarse, so this much unused time is saved up. The longest rest matters only if the clock is set back.
local SAVED_MS, LONGEST_REST_MS = 5, 10000

-- The time by which all work so far will have been paid for.
local paidAt = 0

-- { microseconds, percent }: notes work that has just been done, and returns how long to rest before more.
function share.spend(request)
  local now, workMs = clock.now(), request.microseconds / 1000
  paidAt = math.max(paidAt, now - workMs - SAVED_MS) + workMs * 100 / request.percent
  paidAt = math.min(paidAt, now + LONGEST_REST_MS)
  return { restMs = math.max(math.floor(paidAt - now), 0) }
end

return share
