-- A big string kept as pages, of which those that are all zero need not exist. The first
-- `state.unpaged` pages are in the remainder instead, so it packs and unpacks in slices.
local errors = require('common.errors')
local numbers = require('common.numbers')
local pages = require('storage.pages')
local upstream = require('upstream')

local call, decimal = redis.call, numbers.decimal
local SIZE = pages.SIZE
-- A shorter string is not worth pages.
local bitmaps = { MIN_BYTES = 65536 }

-- The bit that a command's word names, or nil if Redis would refuse it.
function bitmaps.bitOffset(text)
  local offset = numbers.integer(text)
  return offset and offset >= 0 and offset / 8 < upstream.settings.bulk and offset or nil
end

-- Pages are numbered and listed like those of a sheet.
function bitmaps.layoutOf(store)
  return { stem = store.base .. 'b', directory = store.base .. 'd', names = {}, blank = '\0', cells = SIZE }
end

-- The stored runs that touch bytes `first` to `last`, in order: { key, start, finish }, where
-- the key's byte 0 is byte `start` of the string. With `most`, only so many pages are listed.
function bitmaps.runs(store, first, last, most)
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

function bitmaps.extend(store, length)
  if length <= store.state.length then return end
  store.state.length = length
end

function bitmaps.write(store, offset, bytes)
  local done = 0
  while done < #bytes do
    local key, within = bitmaps.placeOf(store, offset + done)
    local piece = string.sub(bytes, done + 1, done + SIZE - (offset + done) % SIZE)
    if key == store.remainder or call('EXISTS', key) == 1 then
      call('SETRANGE', key, decimal(within), piece)
    elseif string.find(piece, '%Z') then
      local number = (offset + done - within) / SIZE
      call('SET', key, zeros(within) .. piece .. zeros(SIZE - within - #piece))
      call('ZADD', bitmaps.layoutOf(store).directory, number, number)
      store.state.pages = store.state.pages and store.state.pages + 1
    end
    done = done + #piece
  end
  bitmaps.extend(store, offset + #bytes)
end

-- Moves up to `budget` pages out of the remainder, the last first. Returns whether it is gone.
function bitmaps.absorb(store, budget)
  local state = store.state
  for _ = 1, math.min(budget, state.unpaged) do
    state.unpaged = state.unpaged - 1
    local first, last = decimal(state.unpaged * SIZE), decimal((state.unpaged + 1) * SIZE - 1)
    if call('STRLEN', store.remainder) > state.unpaged * SIZE and call('BITCOUNT', store.remainder, first, last) > 0 then
      bitmaps.write(store, state.unpaged * SIZE, call('GETRANGE', store.remainder, first, last))
    end
  end
  if state.unpaged == 0 then call('UNLINK', store.remainder) end
  return state.unpaged == 0
end

-- Deletes a page that is all zero, or whose bytes are in the remainder.
function bitmaps.deletePage(store, number)
  pages.delete(bitmaps.layoutOf(store), number)
  store.state.pages = store.state.pages and store.state.pages - 1
end

-- Moves up to `budget` pages into the remainder. Returns whether none is left.
function bitmaps.drain(store, budget)
  local state, layout = store.state, bitmaps.layoutOf(store)
  if call('STRLEN', store.remainder) < state.length then
    call('SETRANGE', store.remainder, decimal(state.length - 1), '\0')
  end
  while budget > 0 do
    local number = pages.next(layout, 0)
    if not number then return true end
    local bytes = call('GETRANGE', layout.stem .. number, 0, math.min(SIZE, state.length - number * SIZE) - 1)
    if bytes == '' then error(errors.LOST_PART) end
    call('SETRANGE', store.remainder, decimal(number * SIZE), bytes)
    state.unpaged = number + 1
    bitmaps.deletePage(store, number)
    budget = budget - 1
  end
  return false
end

return bitmaps
