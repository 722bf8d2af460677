-- The cursors of SCAN, HSCAN and SSCAN: (position * parts + part) * STAMPS + stamp.
-- The last part is Redis's own scan of what is plain. Writes move entries only to a later part.
-- Compaction moves them back and changes the stamp, and a scan with an old stamp starts again.
local context = require('context')
local glob = require('glob')
local names = require('storage.names')
local walk = require('storage.walk')

local STAMPS = 4096

-- `onStep(started, restarted, finished)` lets compaction wait for scans.
local cursors = { onStep = nil }

-- Redis takes some odd texts for a cursor, such as an empty one. Any that this engine did not give starts a scan.
local function cursorOf(text, place)
  if #text <= 16 and string.find(text, '^%d+$') then return tonumber(text) end
  return not context.isError(redis.pcall('HSCAN', names.scratch(place), text)) and 0
end

-- Reads `cursor [MATCH pattern] [COUNT n] [TYPE type] [NOVALUES]` from argv[at] on. Nil if malformed.
function cursors.parse(argv, at)
  local request = { cursor = cursorOf(argv[at], at == 3 and names.placeOf(argv[2]) or names.PREFIX), count = 10 }
  at = at + 1
  while argv[at] do
    local word, value = string.upper(argv[at]), argv[at + 1]
    if word == 'NOVALUES' and argv[1] == 'HSCAN' and context.settings.scansFieldsAlone then
      request.noValues, at = true, at - 1
    elseif word == 'MATCH' and value then
      request.pattern, request.matches = value, value ~= '*' and glob.compile(value) or nil
    elseif word == 'COUNT' and (context.integer(value) or 0) > 0 then
      request.count = math.min(tonumber(value), 2 ^ 40)
    elseif word == 'TYPE' and value and argv[1] == 'SCAN' then
      request.type = string.lower(value)
    else
      return nil
    end
    at = at + 2
  end
  return request.cursor and request or nil
end

-- One step over `sources`, each { store, prefix } (the store may be false), and then over what is plain.
-- `scanPlain(...)` takes the words of a scan from the cursor on, and returns the next cursor.
function cursors.step(request, sources, stamp, withValues, visit, scanPlain)
  local parts = #sources * walk.PARTS + 1
  local place = math.floor(request.cursor / STAMPS)
  stamp = stamp % STAMPS
  local restarted = request.cursor ~= 0 and request.cursor % STAMPS ~= stamp
  if restarted then place = 0 end
  local part, position, seen = place % parts, math.floor(place / parts), 0
  while part < parts - 1 and seen < request.count do
    local index = math.floor(part / walk.PARTS)
    local source, within = sources[index + 1], nil
    if source.store then
      within, position = walk.step(source.store, part % walk.PARTS, position, withValues, function(field, value)
        seen, field = seen + 1, source.prefix .. field
        if not request.matches or request.matches(field) then visit(field, value) end
      end)
      seen = seen + 0.1
    end
    part, position = index * walk.PARTS + (within or walk.PARTS), within and position or 0
  end
  local finished = false
  if seen < request.count then
    local pattern, count = request.pattern or '*', context.decimal(request.count)
    position = tonumber(scanPlain(context.decimal(position), 'MATCH', pattern, 'COUNT', count))
    finished = position == 0
  end
  if cursors.onStep then cursors.onStep(request.cursor == 0, restarted, finished) end
  return finished and '0' or context.decimal((position * parts + part) * STAMPS + stamp)
end

return cursors
