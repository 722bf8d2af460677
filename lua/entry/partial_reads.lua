-- A partial read, such as HGET of a small key, is answered with the whole record. Redis holds a transaction's replies
-- until it ends, and counts them towards maxmemory. So the engine refuses those that would have Redis evict many keys.
-- Outside a transaction the proxy has few in flight: see src/links/partial-reads.ts.
local introspection = require('common.introspection')
local room = require('entry.room')

local partialReads = {}

local NO_ROOM = { err = "OOM Shardlet: the packed keys that this transaction reads would take too much of 'maxmemory'" }
-- A shorter record takes about as much as its command does in the queue.
local SHORT_BYTES = 512
-- A cache is always full. So even with no room, a transaction may have this much, or this share of maxmemory.
local LEAST_BYTES, LEAST_SHARE = 4 * 2 ^ 20, 1 / 32

-- The bytes of the records that the running transaction has been given, or nil outside one.
local given
-- How large that may grow. It is nil until the transaction needs it.
local most

-- Call at the start of each batch, with the argument that says whether it is a transaction's `first` or a `later` one.
function partialReads.begin(turn)
  if turn ~= 'later' or not given then given, most = (turn == 'first' or turn == 'later') and 0 or nil, nil end
end

function partialReads.areLimited()
  return given ~= nil
end

-- Returns the reply that stands for a record, or else an error.
function partialReads.admit(reply)
  if not given or #reply <= SHORT_BYTES then return reply end
  if given + #reply > LEAST_BYTES then
    -- What was given so far is in the used memory by now. Half of the rest is left for the garbage that records make in Lua.
    most = most or math.max(given + room.measure() / 2, select(2, introspection.memory()) * LEAST_SHARE)
    if given + #reply > most then return NO_ROOM end
  end
  given = given + #reply
  return reply
end

return partialReads
