-- A big string is kept as pages, and a page that is all zero need not exist. The first `state.unpaged` pages are in one
-- plain string instead, the remainder. Moving that boundary packs or unpacks the string a slice at a time.
local errors = require('common.errors')
local moves = require('storage.moves')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local upstream = require('upstream')

local call, decimal = redis.call, numbers.decimal
local SIZE = pages.SIZE
-- A shorter string is not worth pages.
local bitmaps = { MIN_BYTES = 65536 }

-- Whether Redis would take a number as the offset of a bit.
function bitmaps.isOffset(offset)
  return offset >= 0 and offset / 8 < upstream.settings.bulk
end

-- The bit that a command's word names, or nil if Redis would refuse it.
function bitmaps.bitOffset(text)
  local offset = numbers.integer(text)
  return offset and bitmaps.isOffset(offset) and offset or nil
end

-- Pages are numbered and listed like those of a sheet.
function bitmaps.layoutOf(store)
  return { stem = store.base .. 'b', directory = store.base .. 'd', names = {}, blank = '\0', cells = SIZE }
end

-- The stored runs that touch bytes `first` to `last`, in order: { key, start, finish }, where
-- the key's byte 0 is byte `start` of the string. With `most`, only so many pages are listed.
function bitmaps.runs(store, first, last, most)
  if store.state.lacksParts then error(errors.LOST_PART) end
  local runs, layout = {}, bitmaps.layoutOf(store)
  local plain = store.state.unpaged > 0 and math.min(store.state.unpaged * SIZE, call('STRLEN', store.remainder)) or 0
  if first < plain then runs[1] = { key = store.remainder, start = 0, finish = plain - 1 } end
  local from, to = math.max(math.floor(first / SIZE), store.state.unpaged), math.floor(last / SIZE)
  for _, number in ipairs(call('ZRANGEBYSCORE', layout.directory, from, to, 'LIMIT', 0, most or -1)) do
    runs[#runs + 1] = { key = layout.stem .. number, start = number * SIZE, finish = (number + 1) * SIZE - 1 }
  end
  return runs
end

-- The key that holds a byte, whether or not it exists, and the byte's offset in it.
function bitmaps.placeOf(store, offset)
  if store.state.lacksParts then error(errors.LOST_PART) end
  local within = offset % SIZE
  local number = (offset - within) / SIZE
  if number < store.state.unpaged then return store.remainder, offset end
  return store.base .. 'b' .. decimal(number), within
end

local zeroPage

local function zeros(count)
  zeroPage = zeroPage or string.rep('\0', SIZE)
  return count <= SIZE and string.sub(zeroPage, 1, count) or string.rep(zeroPage, count / SIZE) .. zeros(count % SIZE)
end

-- Bytes `first` to `last`, with zeros past the end.
function bitmaps.read(store, first, last)
  if last - first < SIZE - first % SIZE then
    local key, from = bitmaps.placeOf(store, first)
    local bytes = call('GETRANGE', key, decimal(from), decimal(from + last - first))
    return bytes .. zeros(last - first + 1 - #bytes)
  end
  local pieces, at = {}, first
  for _, run in ipairs(bitmaps.runs(store, first, last)) do
    local from, to = math.max(at, run.start), math.min(last, run.finish)
    pieces[#pieces + 1] = zeros(from - at)
    pieces[#pieces + 1] = call('GETRANGE', run.key, decimal(from - run.start), decimal(to - run.start))
    at = to + 1
  end
  pieces[#pieces + 1] = zeros(last + 1 - at)
  return table.concat(pieces)
end

local function addPage(store, number, bytes)
  pages.create(bitmaps.layoutOf(store), number, bytes .. zeros(SIZE - #bytes))
  store.state.pages = store.state.pages and store.state.pages + 1
end

-- Deletes a page that is all zero, or whose bytes are in the remainder.
function bitmaps.deletePage(store, number)
  pages.delete(bitmaps.layoutOf(store), number)
  store.state.pages = store.state.pages and store.state.pages - 1
end

function bitmaps.write(store, offset, bytes)
  local done = 0
  while done < #bytes do
    local key, within = bitmaps.placeOf(store, offset + done)
    local piece = string.sub(bytes, done + 1, done + SIZE - (offset + done) % SIZE)
    if key == store.remainder or call('EXISTS', key) == 1 then
      call('SETRANGE', key, decimal(within), piece)
    elseif string.find(piece, '%Z') then
      addPage(store, (offset + done - within) / SIZE, zeros(within) .. piece)
    end
    done = done + #piece
    store.state.length = math.max(store.state.length, offset + done)
  end
end

-- The `point` of a move after which so many pages are in the remainder.
local function pointer(state, unpaged)
  local before = state.unpaged
  return function(isNew) state.unpaged = isNew and unpaged or before end
end

-- Moves up to `budget` pages out of the remainder, the last first. Their bytes stay in it until all have moved.
function bitmaps.absorb(store, budget)
  local state, added = store.state, {}
  local unpaged = math.max(state.unpaged - budget, 0)
  moves.run({
    write = function()
      local length = call('STRLEN', store.remainder)
      if length == 0 and state.unpaged > 0 then error(errors.LOST_PART) end
      for number = state.unpaged - 1, unpaged, -1 do
        local first, last = decimal(number * SIZE), decimal((number + 1) * SIZE - 1)
        if length > number * SIZE and call('BITCOUNT', store.remainder, first, last) > 0 then
          addPage(store, number, call('GETRANGE', store.remainder, first, last))
          added[#added + 1] = number
        end
      end
    end,
    point = pointer(state, unpaged),
    remove = unpaged == 0 and function() call('UNLINK', store.remainder) end,
    undo = function()
      for _, number in ipairs(added) do bitmaps.deletePage(store, number) end
    end,
  }, store)
end

local function drainPage(store, layout, number)
  local state, offset = store.state, decimal(number * SIZE)
  local bytes = call('GETRANGE', layout.stem .. number, 0, math.min(SIZE, state.length - number * SIZE) - 1)
  if bytes == '' then error(errors.LOST_PART) end
  moves.run({
    write = function() call('SETRANGE', store.remainder, offset, bytes) end,
    point = pointer(state, number + 1),
    remove = function() bitmaps.deletePage(store, number) end,
    -- The page may be cleared and dropped before the next try, and its old bytes must not come back then.
    undo = function() call('SETRANGE', store.remainder, offset, zeros(#bytes)) end,
  }, store)
end

-- Moves up to `budget` pages into the remainder. Returns whether none is left.
function bitmaps.drain(store, budget)
  local state, layout = store.state, bitmaps.layoutOf(store)
  if call('STRLEN', store.remainder) < state.length then
    call('SETRANGE', store.remainder, decimal(state.length - 1), '\0')
  end
  for _ = 1, math.ceil(math.min(budget, pages.MAX_PAGES)) do
    local number = pages.next(layout, 0)
    if not number then return true end
    drainPage(store, layout, number)
  end
  return false
end

return bitmaps
