-- ZSCAN. A member must be returned even if its score takes it to a segment that the scan has passed. So a scan goes
-- through the remainder, then through the segments by their ids, and last through the members that have changed their
-- segment meanwhile, which the index knows.
-- A cursor is a place, and then ten digits of `since * STAMPS + stamp`. `since` is the store's count of transfers when the
-- scan came to the segments. The stamp changes with the store, and when members go to the remainder. The scan then starts again.
-- Some clients read a cursor into a double. So in the remainder, where Redis's own position can be large and nothing has
-- been transferred yet, the lower bits of that position take the place of `since`.
local calls = require('common.calls')
local cursors = require('commands.cursors')
local errors = require('common.errors')
local memberIndex = require('storage.member_index')
local numbers = require('common.numbers')
local segmented = require('commands.segmented')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')
local words = require('commands.zsets.words')

local STAMPS, SINCE_RANGE, LOW_DIGITS = 1024, 2 ^ 23, 10
-- A place is position * PARTS + part. It is never 0, so that a cursor is longer than any of Redis's own.
local REMAINDER, SEGMENTS, TRANSFERRED, PARTS = 1, 2, 3, 4
-- Looking for one member in its segment is as much work as returning this many.
local COST_OF_SEARCH = 10

-- An id may be free. That a segment is lost shows when the scan has been through all ids.
local function itemsOf(store, id)
  if segments.formOf(store, id) == 'coded' then return segments.decoded(store, id) end
  return redis.call('ZRANGE', segments.keyOf(store, id), '0', '-1', 'WITHSCORES')
end

-- Each part takes the store, a position, and the step in hand. It returns the next position, or 0 at its end.
local STEPS = {
  [REMAINDER] = function(store, position, step)
    if not store.state.hasRemainder or not segments.isPlain(store, segmentKeys.REMAINDER) then return 0 end
    local page = redis.call('ZSCAN', store.remainder, numbers.decimal(position), 'COUNT', numbers.decimal(step.left))
    local items = page[2]
    position = tonumber(page[1])
    for at = 1, #items, 2 do step.add(items[at], items[at + 1]) end
    step.left = position == 0 and step.left - #items / 2 or 0
    return position
  end,
  [SEGMENTS] = function(store, position, step)
    local id = position + 1
    local items = itemsOf(store, id)
    for at = 1, #items, 2 do step.add(items[at], items[at + 1]) end
    step.left = step.left - #items / 2 - 0.1
    if id < store.state.lastId then return id end
    return segmentKeys.lacksAny(store) and error(errors.LOST_PART) or 0
  end,
  [TRANSFERRED] = function(store, position, step)
    if step.transfers == 0 then return 0 end
    step.left = step.left - 1
    return memberIndex.walkTransferred(store, position, step.transfers, function(id, isIt)
      local items = itemsOf(store, id)
      for at = 1, #items, 2 do
        if isIt(items[at]) then step.add(items[at], items[at + 1]) end
      end
      step.left = step.left - COST_OF_SEARCH
    end)
  end,
}

-- The part and position that a cursor stands for, and the transfers since the scan came to the segments.
local function readCursor(state, text, stamp)
  local place = #text > LOW_DIGITS and string.find(text, '^%d+$') and tonumber(string.sub(text, 1, -LOW_DIGITS - 1))
  local low = place and tonumber(string.sub(text, -LOW_DIGITS))
  if not place or low % STAMPS ~= stamp or not STEPS[place % PARTS] then return REMAINDER, 0, 0 end
  local part, position, since = place % PARTS, math.floor(place / PARTS), math.floor(low / STAMPS)
  if part == REMAINDER then return part, position * SINCE_RANGE + since, 0 end
  local transfers = ((state.transfers or 0) - since) % SINCE_RANGE
  -- Past that many, every member that has ever moved is returned. Counting no further keeps `since` within its range.
  return part, position, math.min(transfers, memberIndex.STAMPED_TRANSFERS)
end

-- Redis looks at a scan's options only if the key exists. The manifest does, and is a hash, which differs in one option.
local function errorFor(store, argv, faultAt)
  local option = faultAt and argv[faultAt]
  local last = not option and 0 or string.upper(option) == 'NOVALUES' and faultAt or math.min(faultAt + 1, #argv)
  local verdict = redis.pcall('HSCAN', store.key, argv[3], unpack(argv, faultAt or 1, last))
  if errors.isError(verdict) then return verdict end
  if string.upper(option) == 'NOVALUES' then return { err = 'ERR NOVALUES option can only be used in HSCAN' } end
  words.refuseOption(argv, option)
end

local function scanSegments(store, argv)
  local state, request, faultAt = store.state, cursors.parse(argv, 3)
  if not request then return errorFor(store, argv, faultAt) end
  local stamp = (state.moves + tonumber(string.sub(state.generation, -6), 16)) % STAMPS
  local part, position, transfers = readCursor(state, argv[3], stamp)
  local items, step = {}, { left = request.count, transfers = transfers }
  function step.add(member, score)
    if request.matches and not request.matches(member) then return end
    items[#items + 1] = member
    -- Unlike other commands, ZSCAN prints a big set's scores with 17 digits on every server.
    if not request.noValues then items[#items + 1] = string.format('%.17g', tonumber(score)) end
  end
  while STEPS[part] and step.left > 0 do
    position = STEPS[part](store, position, step)
    if position == 0 then part = part + 1 end
  end
  if not STEPS[part] then return { '0', items } end
  local since = ((state.transfers or 0) - step.transfers) % SINCE_RANGE
  if part == REMAINDER then position, since = math.floor(position / SINCE_RANGE), position % SINCE_RANGE end
  return { string.format('%d%010d', position * PARTS + part, since * STAMPS + stamp), items }
end

-- A plain key has Redis's cursors, so a scan starts again if the key has lost its segments since the last step.
local function scanPlain(argv)
  local isOwn = #argv[3] > LOW_DIGITS and string.find(argv[3], '^%d+$') and cursors.parse(argv, 3)
  return calls.native(isOwn and { argv[1], argv[2], '0', unpack(argv, 4) } or argv)
end

return segmented.command('zset', false, scanSegments, scanPlain)
