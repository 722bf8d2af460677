-- The cursors of SCAN, HSCAN and SSCAN: (position * parts + part) * STAMPS + stamp. One part is Redis's own scan
-- of what is plain: the first for SCAN and the last for the others, so that entries move only to a later part.
-- Compaction moves some back and changes the stamp, and a scan with an old stamp starts again.
local errors = require('common.errors')
local glob = require('glob')
local names = require('storage.names')
local numbers = require('common.numbers')
local upstream = require('upstream')
local walk = require('storage.walk')

local STAMPS = 1024
local USUAL_TYPES = { string = true, hash = true, set = true, zset = true, list = true, stream = true }

-- `onStep(started, restarted, finished)` lets compaction wait for scans.
local cursors = { onStep = nil }

-- Redis takes some odd texts for a cursor, such as an empty one. Any that this engine did not give starts a scan.
local function cursorOf(text, place)
  if #text <= 16 and string.find(text, '^%d+$') then return tonumber(text) end
  return not errors.isError(redis.pcall('HSCAN', names.scratch(place), text)) and 0
end

-- Reads `cursor [MATCH pattern] [COUNT n] [TYPE type] [NOVALUES]` from argv[at] on. Nil if malformed.
function cursors.parse(argv, at)
  local request = { cursor = cursorOf(argv[at], at == 3 and names.placeOf(argv[2]) or names.PREFIX), count = 10,
    isKeyspace = at == 2 }
  at = at + 1
  while argv[at] do
    local word, value = string.upper(argv[at]), argv[at + 1]
    if word == 'NOVALUES' and argv[1] == 'HSCAN' and upstream.settings.scansFieldsAlone then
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
      return nil
    end
    at = at + 2
  end
  return request.cursor and request or nil
end

-- Lanes are walked in the order of the reversed hash. Reversed once more, their positions stay small.
local function turned(part, position)
  return part % walk.PARTS == walk.SHARDS_PART and walk.reversed(position) or position
end

-- One step over `sources`, each { store, prefix } (the store may be false), and over what is plain.
-- `scanPlain(...)` takes the words of a scan from the cursor on, and returns the next cursor.
function cursors.step(request, sources, stamp, withValues, visit, scanPlain)
  local parts, isKeyspace = #sources * walk.PARTS + 1, request.isKeyspace
  local place, plainPart, firstPacked = math.floor(request.cursor / STAMPS), isKeyspace and 0 or parts - 1, isKeyspace and 1 or 0
  stamp = stamp % STAMPS
  local restarted = request.cursor ~= 0 and request.cursor % STAMPS ~= stamp
  if restarted then place = 0 end
  local part, position, seen = place % parts, math.floor(place / parts), 0
  while part < parts and seen < request.count do
    local index, within = math.floor((part - firstPacked) / walk.PARTS), (part - firstPacked) % walk.PARTS
    local source = part ~= plainPart and sources[index + 1]
    if not source then
      local pattern, count = request.pattern or '*', numbers.decimal(request.count)
      position = tonumber(scanPlain(numbers.decimal(position), 'MATCH', pattern, 'COUNT', count))
      if position == 0 then part = part + 1 else seen = request.count end
    elseif not source.store then
      part, position = firstPacked + (index + 1) * walk.PARTS, 0
    else
      within, position = walk.step(source.store, within, turned(within, position), withValues, function(field, value, _, _, lane)
        seen, field = seen + 1, source.prefix .. field
        if not request.matches or request.matches(field) then visit(field, value, lane) end
      end, true)
      part, position = firstPacked + index * walk.PARTS + (within or walk.PARTS), within and turned(within, position) or 0
      seen = seen + 0.1
    end
  end
  if cursors.onStep then cursors.onStep(request.cursor == 0, restarted, part == parts) end
  return part == parts and '0' or numbers.decimal((position * parts + part) * STAMPS + stamp)
end

return cursors
