-- Commands with no handler that need no big key unpacked all the same: they can only fail on it, or only replace it.
local bitmaps = require('storage.bitmaps')
local context = require('context')
local keys = require('storage.keys')
local namespaces = require('namespaces')

local exemptions = {}

local ON_HYPERLOGLOGS = { PFADD = true, PFCOUNT = true, PFMERGE = true }
local NOT_HYPERLOGLOG = { err = 'WRONGTYPE Key is not a valid HyperLogLog string value.' }
local DESTINATIONS = { COPY = 3, BITOP = 3, SUNIONSTORE = 2, SINTERSTORE = 2, SDIFFSTORE = 2, ZUNIONSTORE = 2,
  ZINTERSTORE = 2, ZDIFFSTORE = 2 }

-- Whether the command only replaces this key, or asks whether it exists.
function exemptions.isOnlyDestination(argv, key)
  if argv[1] == 'SORT' then return key ~= argv[2] end
  for at = 2, #argv do
    if argv[at] == key and at ~= DESTINATIONS[argv[1]] then return false end
  end
  return true
end

local function hyperLogLogFailure(argv, key, store)
  if store.state.kind ~= 'bitmap' or bitmaps.read(store, 0, 3) == 'HYLL' then return nil end
  for at = 2, #argv do
    if argv[at] == key then return NOT_HYPERLOGLOG end
    local kind = keys.typeOf(keys.locate(argv[at], namespaces.of(argv[at])))
    if kind ~= 'none' and kind ~= 'string' then return context.WRONGTYPE end
  end
end

-- The error of a command that can only fail on this big key, or nil.
function exemptions.failureOn(argv, key, store)
  if ON_HYPERLOGLOGS[argv[1]] then return hyperLogLogFailure(argv, key, store) end
  if not string.find(argv[1], '^X%u+$') then return nil end
  -- A head is a stream, so Redis would take it for the client's. The store's manifest is a hash, and gets the right error.
  if redis.call('EXISTS', store.key) == 0 then return context.WRONGTYPE end
  local words = {}
  for at, word in ipairs(argv) do words[at] = at > 1 and word == key and store.key or word end
  return context.native(words)
end

return exemptions
