-- CRC32, the shard hash. It is linear: the sum of a text is the exclusive or of one term for
-- each byte and its distance from the end, and bit.bxor adds eight terms in one call.
local context = require('context')

local bxor, byte = bit.bxor, string.byte

local LONGEST = 64

local function advance(crc)
  for _ = 1, 8 do
    crc = crc % 2 == 1 and bxor(bit.rshift(crc, 1), -306674912) or bit.rshift(crc, 1)
  end
  return crc
end

local function memo(compute)
  return setmetatable({}, { __index = function(known, key)
    known[key] = compute(key)
    return known[key]
  end })
end

local steps = memo(advance)

local function shift(crc)
  return bxor(steps[crc % 256], bit.rshift(crc, 8))
end

local terms
terms = memo(function(distance)
  return memo(function(value) return distance == 0 and steps[value] or shift(terms[distance - 1][value]) end)
end)

local starts
starts = memo(function(size) return size == 0 and -1 or shift(starts[size - 1]) end)

return function(text)
  local size, crc = #text, -1
  -- A script starts with empty tables each time, so filling them would not pay.
  if context.inScript or size > LONGEST then
    for at = 1, size do crc = shift(bxor(crc, byte(text, at))) end
  else
    crc = starts[size]
    for at = 1, size, 8 do
      local a, b, c, d, e, f, g, h = byte(text, at, at + 7)
      local left = size - at
      crc = bxor(crc, terms[left][a], b and terms[left - 1][b] or 0, c and terms[left - 2][c] or 0,
        d and terms[left - 3][d] or 0, e and terms[left - 4][e] or 0, f and terms[left - 5][f] or 0,
        g and terms[left - 6][g] or 0, h and terms[left - 7][h] or 0)
    end
  end
  return (-1 - crc) % 4294967296
end
