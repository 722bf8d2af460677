-- Integers as Redis reads and prints them.
local numbers = {
  -- The largest double that is still a 64-bit integer.
  LARGEST = 2 ^ 63 - 1024,
  -- Integers from this one on may be rounded on their way into Lua.
  INEXACT = 2 ^ 53,
}

-- Redis versions differ in how they print a Lua number.
function numbers.decimal(number)
  return string.format('%d', number)
end

-- The text of an index or an offset, which is quicker to look up than to print.
numbers.indexes = setmetatable({}, { __index = function(known, index)
  known[index] = numbers.decimal(index)
  return known[index]
end })

local MINUS, NINE = 45, 57

-- Whether Redis would take the text as a 64-bit integer.
function numbers.isInteger(text)
  local first = string.byte(text)
  if not first or first > NINE then return false end
  if not string.find(text, '^%-?[1-9]%d*$') then return text == '0' end
  if first == MINUS then return #text < 20 or (#text == 20 and string.sub(text, 2) <= '9223372036854775808') end
  return #text < 19 or (#text == 19 and text <= '9223372036854775807')
end

-- The number that the text stands for, rounded past 2^53, or nil.
function numbers.integer(text)
  return text and numbers.isInteger(text) and tonumber(text) or nil
end

return numbers
