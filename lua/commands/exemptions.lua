-- Commands with no handler that need no big key unpacked all the same: they can only fail on it, or only replace it.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local errors = require('common.errors')
local keys = require('storage.keys')
local namespaces = require('namespaces')

local exemptions = {}

local ON_HYPERLOGLOGS = { PFADD = true, PFCOUNT = true, PFMERGE = true }
local NOT_HYPERLOGLOG = { err = 'WRONGTYPE Key is not a valid HyperLogLog string value.' }
local DESTINATIONS = { COPY = 3, BITOP = 3, SUNIONSTORE = 2, SINTERSTORE = 2, SDIFFSTORE = 2, ZUNIONSTORE = 2,
  ZINTERSTORE = 2, ZDIFFSTORE = 2, ZRANGESTORE = 2, GEOSEARCHSTORE = 2 }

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
    if kind ~= 'none' and kind ~= 'string' then return errors.WRONGTYPE end
  end
end

-- The indexes of a stream command's first and last key.
local function streamKeysOf(argv)
  if argv[1] == 'XINFO' or argv[1] == 'XGROUP' then return 3, 3 end
  if not string.find(argv[1], '^XREAD') then return 2, 2 end
  -- The keys come last but for one id each, and Redis knows how many there are. It finds none if the words are malformed.
  local count = #redis.pcall('COMMAND', 'GETKEYS', unpack(argv))
  return #argv - 2 * count + 1, #argv - count
end

-- A head is a stream, so Redis would take it for the client's. The store's manifest is a hash, and gets the right error.
local function streamFailure(argv, store)
  local words, isBoundToFail = { unpack(argv) }, false
  local first, last = streamKeysOf(argv)
  if first > last then
    local reply = calls.native(argv)
    return errors.isError(reply) and reply or errors.WRONGTYPE
  end
  for at = first, last do
    local form = keys.locate(argv[at], namespaces.of(argv[at]))
    if form == 'head' or form == 'packed' then words[at], isBoundToFail = store.key, true end
  end
  return isBoundToFail and redis.call('EXISTS', store.key) == 1 and calls.native(words) or errors.WRONGTYPE
end

-- The error of a command that can only fail on this big key, or nil.
function exemptions.failureOn(argv, key, store)
  if ON_HYPERLOGLOGS[argv[1]] then return hyperLogLogFailure(argv, key, store) end
  return string.find(argv[1], '^X%u+$') and streamFailure(argv, store) or nil
end

return exemptions
