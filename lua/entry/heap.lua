-- The library's Lua heap. From Redis 7.4 on it counts as used memory, and Lua lets it grow to two or three times what is
-- alive in it. Near maxmemory that garbage would cost evictions or refused writes, so it is collected sooner there.
local clock = require('common.clock')
local upstream = require('upstream')

local heap = {}

-- A collection goes through all that is alive, so it has to free at least this share of that to be worth its time.
local LEAST_GARBAGE_SHARE = 1 / 4
-- The smallest that the heap has been since it was last collected here.
local aliveBytes = 0
-- What was free of maxmemory at the last heartbeat, or nil if there is no such limit.
local freeBytes

local IDLE_MS, LEAST_GROWTH_BYTES, LEAST_LAST_GROWTH_BYTES = 500, 512 * 1024, 128 * 1024
local lastWorkAt, tidyBytes = nil, 0

local function size()
  return 1024 * collectgarbage('count')
end

function heap.isCounted()
  return upstream.settings.valkey or (upstream.settings.version or 0) >= 704
end

-- Collects the garbage if it counts and there is more than so much. Returns whether it did.
function heap.collectBeyond(bytes)
  aliveBytes = math.min(aliveBytes, size())
  if size() - aliveBytes <= bytes or not heap.isCounted() then return false end
  collectgarbage('collect')
  aliveBytes = size()
  return true
end

function heap.noteFree(bytes)
  freeBytes = bytes
end

-- Call after each batch and each step of upkeep, as the next command is judged by the memory that this one leaves in use.
function heap.leaveRoom()
  if freeBytes then heap.collectBeyond(math.max(freeBytes / 4, aliveBytes * LEAST_GARBAGE_SHARE)) end
end

function heap.noteWork()
  lastWorkAt = nil
end

-- Redis collects only as more calls come. So the caches go, and the garbage with them, once the proxies have been idle
-- for a while, or when one leaves.
function heap.tidyUp(isLeaving, forgetCaches)
  lastWorkAt = lastWorkAt or clock.now()
  if not isLeaving and clock.now() - lastWorkAt < IDLE_MS then return end
  if size() < tidyBytes + (isLeaving and LEAST_LAST_GROWTH_BYTES or LEAST_GROWTH_BYTES) then return end
  forgetCaches()
  collectgarbage('collect')
  tidyBytes = size()
end

return heap
