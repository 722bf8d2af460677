-- No read may cause an eviction or a refused write. So a pin that unpacks keys for a read leaves a part of maxmemory to
-- writers, and this counts down what it may take.
local introspection = require('common.introspection')

local room = {}

-- src/router/pinning/pinning.ts knows this text.
room.NONE_FOR_READ = { err = "OOM Shardlet: this read needs the key unpacked, which would take too much of 'maxmemory'" }

local MIB, KEY_BYTES, ITEM_BYTES = 2 ^ 20, 128, 64

-- How many more bytes the running call may unpack. It is nil until it is needed.
local left

-- The writers' part is more than the proxies keep free in a cache, or they would evict keys to get that back. From
-- Redis 7.4 on, Lua's heap counts as used memory too, and it doubles before it is collected.
function room.measure()
  local used, most = introspection.memory()
  if most == 0 then return math.huge end
  local forWriters = math.min(math.max(most / 16, 2 * MIB), 128 * MIB)
  return most - used - forWriters - 1024 * collectgarbage('count')
end

-- Call at the start of each call of the engine.
function room.forget()
  left = nil
end

function room.isLimited()
  left = left or room.measure()
  return left < math.huge
end

-- Whether a big key that takes so many more bytes would fit.
function room.has(bytes)
  return not room.isLimited() or bytes <= left
end

-- Counts a key with these items against the room, unless it would not fit. Returns whether it fits.
function room.take(items)
  if not room.isLimited() then return true end
  -- An allocation is up to a quarter larger than what it holds.
  local bytes = KEY_BYTES
  for _, item in ipairs(items) do bytes = bytes + ITEM_BYTES + 1.25 * #item end
  if bytes > left then return false end
  left = left - bytes
  return true
end

return room
