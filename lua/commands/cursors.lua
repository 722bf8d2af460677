-- The cursors of SCAN, HSCAN and SSCAN: FIRST_OWN + pass * PASS + (position * parts + part) * STAMPS + stamp.
-- A scan goes through parts in turn, of which one is Redis's own scan of what is plain. That is the first for SCAN and
-- the last for the others, so that entries move only to a later part. Compaction moves some back. It then changes
-- the stamp, and a scan with an old stamp starts again.
local errors = require('common.errors')
local glob = require('glob')
local names = require('storage.names')
local numbers = require('common.numbers')
local upstream = require('upstream')
local walk = require('storage.walk')

local STAMPS = 1024
-- Redis's own cursors are below this, so either kind can be told from the other when a key or a namespace changes
-- its form in mid-scan. With little data, a cursor still fits the 32-bit integer that some clients read it into.
local FIRST_OWN = 2 ^ 30
-- A scan during which Redis has evicted stubs makes another pass. After so many it ends, or it might never end.
local PASS, MAX_PASSES = 2 ^ 50, 3
local USUAL_TYPES = { string = true, hash = true, set = true, zset = true, list = true, stream = true }

-- `onStep(started, restarted, finished)` lets compaction wait for scans.
local cursors = { onStep = nil }

-- Redis takes some odd texts for a cursor, such as an empty one. Any that this engine did not give starts a scan.
local function cursorOf(text, place)
  if #text <= 16 and string.find(text, '^%d+$') then return tonumber(text) end
  return not errors.isError(redis.pcall('HSCAN', names.scratch(place), text)) and 0
end

-- Reads `cursor [MATCH pattern] [COUNT n] [TYPE type] [NOVALUES] [NOSCORES]` from argv[at] on. If that is
-- malformed, returns nil and the index of any option that is at fault.
function cursors.parse(argv, at)
  local request = { cursor = cursorOf(argv[at], at == 3 and names.placeOf(argv[2]) or names.PREFIX), count = 10,
    isKeyspace = at == 2 }
  at = at + 1
  while argv[at] do
    local word, value = string.upper(argv[at]), argv[at + 1]
    local isShort = word == 'NOVALUES' and argv[1] == 'HSCAN' and upstream.settings.scansFieldsAlone
      or word == 'NOSCORES' and argv[1] == 'ZSCAN' and upstream.settings.valkey
    if isShort then
      request.noValues, at = true, at - 1
    elseif word == 'MATCH' and value then
      request.pattern, request.matches = value, value ~= '*' and glob.compile(value) or nil
    elseif word == 'COUNT' and (numbers.integer(value) or 0) > 0 then
      request.count = math.min(tonumber(value), 2 ^ 40)
    elseif word == 'TYPE' and value and argv[1] == 'SCAN' then
      request.type = string.lower(value)
      -- Some servers reject a type that they do not know.
      if not USUAL_TYPES[request.type] and redis.pcall('SCAN', '0', 'TYPE', value, 'COUNT', '1').err then return nil end
    else
      return nil, at
    end
    at = at + 2
  end
  if not request.cursor then return nil end
  request.isOwn = request.cursor >= FIRST_OWN
  return request
end

-- Lanes are walked in the order of the reversed hash. Reversed once more, their positions stay small.
local function turned(part, position)
  return part % walk.PARTS == walk.SHARDS_PART and walk.reversed(position) or position
end

-- One step through a big key's store. Returns where to go on, and the number of entries that it has met.
local function stepPacked(source, part, position, request, scan)
  local visited = 0
  part, position = walk.step(source.store, part, position, scan.withValues, function(field, value)
    visited = visited + 1
    if not request.matches or request.matches(field) then scan.visit(field, value) end
  end)
  return part, position, visited
end

-- Goes on from a place, which is position * parts + part, until it has seen enough. Returns the next, or nil at the end.
local function advance(request, scan, place)
  local parts = #scan.sources * walk.PARTS + 1
  local plainPart, firstPacked = request.isKeyspace and 0 or parts - 1, request.isKeyspace and 1 or 0
  local part, position, seen = place % parts, math.floor(place / parts), 0
  while part < parts and seen < request.count do
    local index, within = math.floor((part - firstPacked) / walk.PARTS), (part - firstPacked) % walk.PARTS
    local source = part ~= plainPart and scan.sources[index + 1]
    if not source then
      local pattern, count = request.pattern or '*', numbers.decimal(request.count)
      position = tonumber(scan.scanPlain(numbers.decimal(position), 'MATCH', pattern, 'COUNT', count))
      if position == 0 then part = part + 1 else seen = request.count end
    elseif not source.store then
      part, position = firstPacked + (index + 1) * walk.PARTS, 0
    else
      local visited
      within, position, visited = (scan.stepPacked or stepPacked)(source, within, turned(within, position), request, scan)
      part, position = firstPacked + index * walk.PARTS + (within or walk.PARTS), within and turned(within, position) or 0
      seen = seen + visited + 0.1
    end
  end
  return part < parts and position * parts + part or nil
end

-- One step of a scan. Returns the next cursor. `scan` has:
--   sources     each { store }, where the store may be false.
--   stamp       a number that changes when entries have moved to an earlier part.
--   withValues  whether visit(field, value) needs the value of each packed entry.
--   stepPacked  in place of those two, a function like the one above.
--   scanPlain   takes the words of Redis's own scan from the cursor on, and returns Redis's next cursor.
--   lostStubs   where Redis may evict stubs, a function whose result changes when it has.
function cursors.step(request, scan)
  local cursor = request.isOwn and request.cursor - FIRST_OWN or 0
  local pass, place, stamp = math.floor(cursor / PASS), math.floor(cursor % PASS / STAMPS), cursor % STAMPS
  local function mindsLosses() return scan.lostStubs and pass < MAX_PASSES end
  local function stampNow() return (scan.stamp + (mindsLosses() and scan.lostStubs() or 0)) % STAMPS end
  -- Counting lost stubs takes a call for each shard of them, so such a stamp is compared only at the end of a pass.
  local isStale = request.isOwn and not mindsLosses() and stamp ~= stampNow()
  if isStale or not request.isOwn then place, stamp = 0, stampNow() end
  place = advance(request, scan, place)
  if not place and mindsLosses() and stamp ~= stampNow() then
    pass, isStale = pass + 1, true
    place, stamp = 0, stampNow()
  end
  if cursors.onStep then cursors.onStep(not request.isOwn, isStale, not place) end
  return place and numbers.decimal(FIRST_OWN + pass * PASS + place * STAMPS + stamp) or '0'
end

return cursors
