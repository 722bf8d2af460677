-- CRC32, the shard hash. It is linear: the sum of a text is the exclusive or of one term for
-- each byte and its distance from the end, and bit.bxor adds eight terms in one call.
local context = require('context')

local bxor, rshift, byte = bit.bxor, bit.rshift, string.byte

local LONGEST, uses = 64, 0

-- The remainder of each half byte.
local NIBBLES = { [0] = 0, 498536548, 997073096, 651767980, 1994146192, 1802195444, 1303535960, 1342533948,
  -306674912, -267414716, -690576408, -882789492, -1687895376, -2032938284, -1609899400, -1111625188 }

local function shift(crc)
  crc = bxor(NIBBLES[crc % 16], rshift(crc, 4))
  return bxor(NIBBLES[crc % 16], rshift(crc, 4))
end

local function memo(compute)
  return setmetatable({}, { __index = function(known, key)
    known[key] = compute(key)
    return known[key]
  end })
end

local terms
terms = memo(function(distance)
  return memo(function(value) return shift(distance == 0 and value or terms[distance - 1][value]) end)
end)

local starts
starts = memo(function(size) return size == 0 and -1 or shift(starts[size - 1]) end)

-- By a text's length, the terms for each of its bytes, in blocks of eight. Past its end there is only a zero.
local PAST_END = { [0] = 0 }
local blocksFor = memo(function(size)
  local blocks = {}
  for at = 0, size - 1, 8 do
    local block = {}
    for place = 1, 8 do block[place] = at + place <= size and terms[size - at - place] or PAST_END end
    blocks[#blocks + 1] = block
  end
  return blocks
end)

return function(text)
  local size, crc = #text, -1
  uses = uses + 1
  -- A script starts with empty tables each time, so filling them pays only if it goes through many keys.
  if uses < 64 and context.inScript or size > LONGEST then
    for at = 1, size do crc = shift(bxor(crc, byte(text, at))) end
  else
    local blocks = blocksFor[size]
    crc = starts[size]
    for number = 1, #blocks do
      local block, a, b, c, d, e, f, g, h = blocks[number], byte(text, 8 * number - 7, 8 * number)
      crc = bxor(crc, block[1][a], block[2][b or 0], block[3][c or 0], block[4][d or 0], block[5][e or 0], block[6][f or 0],
        block[7][g or 0], block[8][h or 0])
    end
  end
  return (-1 - crc) % 4294967296
end
