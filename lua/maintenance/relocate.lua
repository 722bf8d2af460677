-- jemalloc gives a new block the place of the one that was freed last. So shards, which are made while plain keys are
-- deleted, end up one to a page, and keep those pages resident. Made anew, they share few.
local errors = require('common.errors')
local introspection = require('common.introspection')
local moves = require('storage.moves')
local names = require('storage.names')

local call = redis.call
local relocate = {}

local KEYS_A_PAGE, MAX_PAGES, STEP_BYTES, BYTES_A_KEY = 16, 64, 2 ^ 19, 8192
local MAX_KEY_BYTES = 32768

-- jemalloc keeps this many freed blocks of a size at hand. Strings of these lengths take the sizes that a key's
-- name, object and entry have.
local CACHED_BLOCKS, BALLAST_LENGTHS = 200, { 60, 52, 44, 36, 29, 21, 13 }

local function makeBallast(key)
  for _, length in ipairs(BALLAST_LENGTHS) do
    local members, padding = {}, string.rep('x', length - 1)
    for index = 1, CACHED_BLOCKS do members[index] = padding .. string.char(index) end
    call('SADD', key, unpack(members))
  end
end

local function delete(key)
  call('DEL', key)
end

-- Takes a key back from its spare name, as a copy if Redis allows. Nothing here may keep the next key from coming back.
local function bringBack(key, spare)
  local failure = errors.attempt(function() call('COPY', spare, key) end)
  if failure then call('RENAME', spare, key) end
  return not failure
end

-- A new key gets other blocks only while the old one is away. So each waits under a spare name in its slot.
local function remake(spareNames, ballast)
  local away, copied = {}, {}
  local failure = errors.attempt(function()
    moves.checkRights()
    for key, spare in pairs(spareNames) do
      call('RENAME', key, spare)
      away[key] = spare
    end
    -- It takes the blocks that have just been freed.
    makeBallast(ballast)
  end)
  for key, spare in pairs(away) do copied[#copied + 1] = errors.attempt(bringBack, key, spare) == true and spare or nil end
  for _, spare in ipairs(copied) do errors.twice(delete, spare) end
  errors.twice(delete, ballast)
  if failure then error(failure) end
end

-- { from }: makes the next of Shardlet's own keys anew, as they are.
function relocate.step(request)
  local cursor, spareNames, count, budget, ballast = request.from, {}, 0, STEP_BYTES, nil
  for _ = 1, MAX_PAGES do
    local page = call('SCAN', cursor, 'MATCH', names.PREFIX .. '*', 'COUNT', KEYS_A_PAGE)
    for _, key in ipairs(page[2]) do
      local place = names.placeOf(key)
      local bytes = names.isStable(place) and introspection.bytesOf(key) or 0
      if bytes > 0 and bytes <= MAX_KEY_BYTES then
        ballast, budget = names.scratch(place), budget - BYTES_A_KEY - bytes
        spareNames[key], count = ballast .. count, count + 1
      end
    end
    cursor = page[1]
    if cursor == '0' or budget <= 0 then break end
  end
  if ballast then remake(spareNames, ballast) end
  return { next = cursor ~= '0' and cursor or nil }
end

return relocate
