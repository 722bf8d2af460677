-- Redis's clock, in milliseconds.
local clock = {}

local now, lastRead

local function read()
  local time = redis.call('TIME')
  local microseconds = time[2] + 0
  return time[1] * 1000 + (microseconds - microseconds % 1000) / 1000
end

-- The time stands still for a whole call or transaction, as it does for Redis's own keys.
function clock.now()
  now = now or read()
  lastRead = now
  return now
end

-- The time when it was last asked for, which heartbeats do four times a second. This costs no call to Redis.
function clock.lately()
  return lastRead or clock.now()
end

function clock.forgetTime()
  now = nil
end

-- No script or transaction runs for this long.
local FAR_MS = 600000

-- The expiry for a key that changes its form. Redis deletes at once a key that is given a time in the past, while it
-- keeps a key that it already has until the running script or transaction has ended.
function clock.stillToCome(expiresAt)
  return expiresAt > clock.now() + FAR_MS and expiresAt or math.max(expiresAt, read() + 2)
end

return clock
