-- Decodes the body of a record, as docs/codings.md describes it. The twin of src/format/codings/decoder.ts.
-- A coding is read where it lies in its string, so opening one costs next to nothing.
local byte, char, format, rep, sub = string.byte, string.char, string.format, string.rep, string.sub
local concat, unpackBytes = table.concat, struct.unpack

local MAX_ITEMS, MAX_BYTES, MAX_DIGITS = 4096, 2097152, 2 ^ 52
local WEAK = { __mode = 'v' }
local POWERS = { [0] = 1 }
for power = 1, 53 do POWERS[power] = 2 * POWERS[power - 1] end

-- The coding and the body in hand. The next `held` bits of the body are the fraction `window`.
local coding, bytes, codes, directory, body, cursor, window, held
-- The output so far: `count` items of `size` bytes in all, then the pieces of the next, and where each starts.
local pieces, starts, count, size

local function refill()
  local a, b, c, d = byte(body, cursor, cursor + 3)
  if not d then
    assert(cursor <= #body + 4)
    a, b, c, d = a or 0, b or 0, c or 0, 0
  end
  cursor, held = cursor + 4, held + 32
  window = window + (((a * 256 + b) * 256 + c) * 256 + d) / POWERS[held]
end

local function readBits(width)
  if width > 20 then return readBits(width - 20) * 1048576 + readBits(20) end
  if held < width then refill() end
  local scaled = window * POWERS[width]
  window, held = scaled % 1, held - width
  return scaled - window
end

-- For each row of a code: the window where it ends, its length, and where a symbol with no bits set would lie.
local function openCode(code)
  local at, rows = unpackBytes('>I3', bytes, directory + 3 * code), false
  if at > 0 then
    rows = { byte(bytes, at + 2, at + 1 + 3 * byte(bytes, at + 1)) }
    local low, symbols = 0, at + 2 + #rows
    for row = 1, #rows, 3 do
      local length, many = rows[row], rows[row + 1] * 256 + rows[row + 2]
      if length < 1 or length > 20 then error() end
      local power = POWERS[length]
      rows[row + 1], rows[row + 2] = length, symbols - 2 * low * power
      low, symbols = low + many / power, symbols + 2 * many
      rows[row] = low
    end
  end
  codes[code] = rows
  return rows
end

-- Codes from 9 up escape to code 0, or to code 1 if they are for distances. The others escape to the fixed code.
local function readSymbol(code)
  local rows = codes[code]
  if rows == nil then rows = openCode(code) end
  if rows then
    if held < 20 then refill() end
    local row, scaled = 1, window
    while scaled >= rows[row] do row = row + 3 end
    local length = rows[row + 1]
    scaled = scaled * POWERS[length]
    local rest = scaled % 1
    window, held = rest, held - length
    local at = rows[row + 2] + 2 * (scaled - rest)
    local high, low = byte(bytes, at, at + 1)
    if high < 255 then return high * 256 + low end
  end
  if code >= 9 then return readSymbol(code % 3 == 2 and 1 or 0) end
  if readBits(1) == 0 then return readBits(7) end
  return readBits(1) == 0 and 128 + readBits(8) or readBits(16)
end

local function readInBucket(bucket)
  if bucket < 8 then return bucket end
  if bucket >= 208 then error() end
  local extra = (bucket - bucket % 4) / 4 - 1
  return (4 + bucket % 4) * POWERS[extra] + readBits(extra)
end

local function readRaw(length)
  local from = cursor - (held - held % 8) / 8
  cursor, window, held = from + length, 0, 0
  assert(cursor <= #body + 1)
  return sub(body, from, cursor - 1)
end

local function cut(offset, length)
  if offset + length > coding.size then error() end
  offset = offset + coding.dictionary
  return sub(bytes, offset, offset + length - 1)
end

-- By a number of characters, the format that pads an integer to it.
local PADDED = setmetatable({}, { __index = function(known, width)
  known[width] = format('%%0%dd', width)
  return known[width]
end })

local function decimal(digits, scale)
  if not (digits < MAX_DIGITS and digits > -MAX_DIGITS) then error() end
  -- %d is much the faster, but takes only 32 bits on some builds.
  local isShort = digits < 2 ^ 31 and digits > -2 ^ 31
  if scale == 0 then return format(isShort and '%d' or '%.0f', digits) end
  local width = scale + (digits < 0 and 2 or 1)
  local text = format(isShort and PADDED[width] or '%0' .. width .. '.0f', digits)
  return sub(text, 1, -scale - 1) .. '.' .. sub(text, -scale)
end

-- Repeats the output from byte `from`, counted from 0. So far it is `last` pieces and `total` bytes.
local function copy(from, length, last, total)
  if from < 0 then error() end
  local low, high = 1, last
  while low < high do
    local middle = (low + high + (low + high) % 2) / 2
    if starts[middle] <= from then low = middle else high = middle - 1 end
  end
  local wanted = length < total - from and length or total - from
  local text = sub(pieces[low], from - starts[low] + 1, from - starts[low] + wanted)
  if #text < wanted then
    local to = from + wanted
    repeat high = high + 1 until high == last or starts[high + 1] >= to
    text = text .. concat(pieces, '', low + 1, high - 1) .. sub(pieces[high], 1, to - starts[high])
  end
  if wanted == length then return text end
  return rep(text, (length - length % wanted) / wanted) .. sub(text, 1, length % wanted)
end

local function addItem(text)
  count = count + 1
  pieces[count], starts[count] = text, size
  size = size + #text
  if count > MAX_ITEMS or size > MAX_BYTES then error() end
end

-- Symbols: 256 ends the item, 257 is raw bytes, and copies start at 258, those from the dictionary at 322,
-- numbers at 384 and phrases at 7040.
local function readItem(column)
  local list, offsets, last, length = pieces, starts, count, size
  local first, code, later = last + 1, 9 + 3 * column, 10 + 3 * column
  local dictionary, anchors, open, phrases = coding.dictionary, coding.anchors, coding.open, coding.phrases
  local full, final = first + 250, false
  repeat
    local symbol, text = readSymbol(code), ''
    code = later
    if symbol >= 7040 then
      symbol = symbol - 7040
      local at = 15 + 3 * symbol
      local high, low, many = byte(bytes, at, at + 2)
      at = dictionary + high * 256 + low
      text = sub(bytes, at, at + many - 1)
      if symbol < anchors then
        code = 9 + 3 * (coding.columns + symbol)
        later = code + 1
      elseif symbol >= open then
        final = symbol < phrases or error()
      end
    elseif symbol < 256 then
      text = char(symbol)
    elseif symbol >= 384 then
      local bucket = (symbol - 384) % 208
      local form, digits = (symbol - 384 - bucket) / 208, readInBucket(bucket)
      if form % 2 == 1 then digits = 0 - digits end
      if form < 2 then digits = digits + unpackBytes('>d', bytes, coding.names + 11 * column + 3) end
      text, final = decimal(digits, (form - form % 2) / 2), true
    elseif symbol >= 322 then
      local many = 4 + readInBucket(symbol - 322)
      text = cut(readBits(coding.offsetBits), many)
    elseif symbol >= 258 then
      local many = 4 + readInBucket(symbol - 258)
      text = copy(length - 1 - readInBucket(readSymbol(later + 1)), many, last, length)
    else
      if symbol == 257 then text = readRaw(readInBucket(readBits(8))) end
      final = true
    end
    last = last + 1
    list[last], offsets[last] = text, length
    length = length + #text
    if length > MAX_BYTES then error() end
    -- Joining pieces as they come keeps the tables small for a long value.
    if last == full then
      list[last - 250] = concat(list, '', last - 250, last)
      last, full = last - 250, full + 1
    end
  until final
  addItem(last == first and list[first] or concat(list, '', first, last))
end

local function readStep(mode)
  local direction, quotient = (mode - 1) % 3, 0
  local shift = (mode - 1 - direction) / 3
  if shift > 52 then error() end
  if held < 12 then refill() end
  local rest = window * 2
  while rest >= 1 and quotient < 12 do rest, quotient = rest * 2 - 2, quotient + 1 end
  if quotient < 12 then window, held = rest, held - quotient - 1 else window, held = rest / 2, held - 12 end
  local step = quotient < 12 and quotient * POWERS[shift] + readBits(shift) or readInBucket(readBits(8))
  return (direction == 1 or direction == 2 and readBits(1) == 1) and -step or step
end

local function readRows(width)
  local rows, modes, latest = readInBucket(readSymbol(2)), {}, {}
  for column = 1, width do modes[column] = readSymbol(4 + column) end
  for row = 1, rows do
    for column = 1, width do
      if modes[column] == 0 then
        readItem(column - 1)
      else
        if row > 1 then
          latest[column] = latest[column] + readStep(modes[column])
        else
          local start = readInBucket(readSymbol(6 + column))
          latest[column] = start % 2 == 1 and -(start + 1) / 2 or start / 2
        end
        addItem(decimal(latest[column], 0))
      end
    end
  end
end

local function readField(column)
  if column >= coding.columns then error() end
  if column == 0 then readItem(0) else addItem(cut(unpackBytes('>I2B', bytes, coding.names + 11 * column))) end
  readItem(column == 0 and 1 or column)
end

local function readHash()
  local template = readSymbol(3)
  if template == 0 then return readRows(2) end
  if template > coding.templates then
    for _ = 1, readInBucket(readSymbol(2)) do readField(readSymbol(4)) end
  else
    local at = 1 + unpackBytes('>I3', bytes, directory + 3 * (8 + 3 * (coding.columns + coding.anchors) + template))
    for field = 1, byte(bytes, at) do readField(byte(bytes, at + field)) end
  end
end

local function readBody()
  local kind, mark = coding.type, byte(body, cursor)
  local width = (kind == 1 or kind == 3) and 2 or 1
  if mark >= 254 then cursor = cursor + 1 end
  if mark < 255 then
    if kind == 0 then readItem(0) elseif kind == 1 then readHash() else readRows(width) end
  elseif kind == 0 then
    addItem(readRaw(#body + 1 - cursor))
  else
    while cursor <= #body do
      local length = 0
      repeat
        local part = byte(body, cursor)
        length, cursor = length * 128 + part % 128, cursor + 1
      until part < 128
      addItem(readRaw(length))
    end
  end
  assert(cursor - (held - held % 8) / 8 == #body + 1 and count % width == 0)
  for spare = #pieces, count + 1, -1 do pieces[spare] = nil end
  return pieces
end

local function readHeader(stored)
  local version, kind, columns, templates, anchors, open, phrases, length = unpackBytes('>BBI2I2I2I2I2I2', stored)
  assert(version == 1 and kind < 5)
  local names, offsetBits = 15 + 3 * phrases, 0
  while POWERS[offsetBits] <= length do offsetBits = offsetBits + 1 end
  return {
    bytes = stored, type = kind, columns = columns, templates = templates, anchors = anchors, open = open,
    phrases = phrases, size = length, offsetBits = offsetBits, names = names, dictionary = names + 11 * columns,
    -- Opened codes last until the next collection, so an idle coding holds no memory but its bytes.
    cache = setmetatable({}, WEAK),
  }
end

-- Damage shows as a failed check or as a read past the end of a string. Both end here.
local function checked(sound, result)
  coding, bytes, codes, body, pieces, starts = nil, nil, nil, nil, nil, nil
  if not sound then error({ err = 'ERR Shardlet: a packed record is damaged' }) end
  return result
end

local codec = {}

-- Keeps `stored` and copies nothing. It does not check the checksum.
function codec.open(stored)
  return checked(pcall(readHeader, stored))
end

-- Two nameless columns, and 15 codes that are all left out.
function codec.untrained(typeIndex)
  return codec.open(char(1, typeIndex, 0, 2) .. rep('\0', 10) .. rep('\0\0\0\127\240\0\0\0\0\0\0', 2) .. rep('\0', 45))
end

-- The items of the body that runs from byte `from` (counted from 1) to the end of `stored`.
function codec.decode(opened, stored, from)
  coding, bytes, codes, directory = opened, opened.bytes, opened.cache.codes or {}, opened.dictionary + opened.size
  opened.cache.codes = codes
  body, cursor, window, held = stored, from, 0, 0
  pieces, starts, count, size = {}, {}, 0, 0
  return checked(pcall(readBody))
end

return codec
