-- Carries a big key's expiry from one of its forms to the other, to the millisecond.
local clock = require('common.clock')
local numbers = require('common.numbers')

local call = redis.call
local expiries = {}

-- A 64-bit integer is at most this far from the number that Lua is given for it.
local MOST_ROUNDING = 512
local MILLION = 1000000

-- The text of a sum that Lua's numbers cannot hold.
local function sumOf(digits, offset)
  local low = tonumber(string.sub(digits, -6)) + offset
  return string.format('%d%06d', tonumber(string.sub(digits, 1, -7)) + math.floor(low / MILLION), low % MILLION)
end

-- What PEXPIRETIME gives, as text. No read gives Lua a time past 2^53 exactly, so such a one is found as the last that
-- PEXPIREAT GT turns down, and is then put back. The caller therefore mutes the key's events.
function expiries.of(key)
  local rounded = call('PEXPIRETIME', key)
  if rounded < numbers.INEXACT then return numbers.decimal(rounded) end
  local digits, offset = string.format('%.0f', rounded), -MOST_ROUNDING
  local exact
  repeat
    exact, offset = sumOf(digits, offset), offset + 1
    local later = sumOf(digits, offset)
  until not numbers.isInteger(later) or call('PEXPIREAT', key, later, 'GT') == 1
  call('PEXPIREAT', key, exact)
  return exact
end

-- Gives a key the expiry that expiries.of gave for its old form.
function expiries.set(key, text)
  local time = tonumber(text)
  if time > 0 then call('PEXPIREAT', key, time < numbers.INEXACT and numbers.decimal(clock.stillToCome(time)) or text) end
end

return expiries
