-- SCAN goes through the plain keys first and the shards second, so packing cannot hide a key from it.
-- Unpacking could, and therefore leaves a stub: the key's field, in a lane that is walked with the others.
-- A Cluster needs none, as its scans take a whole slot at a time.
local coding = require('storage.coding')
local crc32 = require('storage.crc32')
local lanes = require('storage.lanes')
local shards = require('storage.shards')
local upstream = require('upstream')

local stubs = {}

-- Makes a function of a store, a field and its hash out of one from storage.shards.
local function withField(run)
  return function(store, field, hash)
    local lane = store.state.lanes.s
    if not lane or lane.count == 0 then return false end
    field = coding.encodeField(field)
    return run(store, lane, field, hash or crc32(field))
  end
end

stubs.has = withField(shards.read)
stubs.remove = withField(shards.erase)

function stubs.add(store, field, hash)
  if upstream.settings.clustered or store.state.draining then return end
  field = coding.encodeField(field)
  shards.write(store, lanes.open(store, 's'), field, hash or crc32(field), '')
end

-- How many stubs Redis has evicted from a store: those that audits have found missing, and those that none has yet.
function stubs.countLost(store)
  local lane = store.state.lanes.s
  local lost = (store.state.lostStubs or 0) + (lane and lane.count or 0)
  for index = 0, lane and lane.shards - 1 or -1 do lost = lost - redis.call('SCARD', lanes.nameOf(store, lane, index)) end
  return lost
end

return stubs
