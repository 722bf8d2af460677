-- jemalloc gives a new block the place of the one that was freed last. So shards, which are made while plain keys are
-- deleted, end up one to a page, and keep those pages resident. Made anew, they share few.
local errors = require('common.errors')
local introspection = require('common.introspection')
local lists = require('common.lists')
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

-- Each move is a key and a scratch name in its slot.
local function move(moves, ballast)
  -- What can fail does so here, before any key is deleted.
  local failure = errors.attempt(function()
    for _, one in ipairs(moves) do call('COPY', one[1], one[2], 'REPLACE') end
    call('SADD', ballast, '')
  end)
  for _, one in ipairs(failure and lists.NONE or moves) do call('DEL', one[1]) end
  -- It takes the blocks that have just been freed, and the keys get others.
  failure = failure or errors.attempt(makeBallast, ballast)
  for _, one in ipairs(moves) do call('COPY', one[2], one[1]) end
  for _, one in ipairs(moves) do call('DEL', one[2]) end
  call('DEL', ballast)
  if failure then error(failure) end
end

-- { from }: makes the next of Shardlet's own keys anew, as they are.
function relocate.step(request)
  local cursor, moves, budget, ballast = request.from, {}, STEP_BYTES, nil
  for _ = 1, MAX_PAGES do
    local page = call('SCAN', cursor, 'MATCH', names.PREFIX .. '*', 'COUNT', KEYS_A_PAGE)
    for _, key in ipairs(page[2]) do
      local place = names.placeOf(key)
      local bytes = names.isStable(place) and introspection.bytesOf(key) or 0
      if bytes > 0 and bytes <= MAX_KEY_BYTES then
        ballast, budget = names.scratch(place), budget - BYTES_A_KEY - bytes
        moves[#moves + 1] = { key, ballast .. #moves }
      end
    end
    cursor = page[1]
    if cursor == '0' or budget <= 0 then break end
  end
  if ballast then move(moves, ballast) end
  return { next = cursor ~= '0' and cursor or nil }
end

return relocate
