-- Reads the words of sorted-set commands. Only the usual forms are judged here. For any other, Redis runs the command on
-- a key that does not exist, and so gives its own error.
local errors = require('common.errors')
local segmented = require('commands.segmented')

local find = string.find
local words = { option = segmented.option }

-- Raises Redis's error for a command's words, if it has one. The command must not create its key.
function words.check(argv)
  local fault = segmented.faultIn(argv, 2, 2)
  if fault then error(fault) end
end

-- For an option that Redis has accepted, and that no server known to this release has.
function words.refuseOption(argv, word)
  errors.refuse('the option ' .. word .. ' of ' .. argv[1] .. ' is not supported on a packed sorted set')
end

function words.isUsualInteger(word)
  return word == '0' or #word < 16 and find(word, '^%-?[1-9]%d*$') ~= nil
end

function words.isUsualScore(word)
  return #word < 32 and find(word, '^%-?%d+%.?%d*$') ~= nil or word == '-inf' or word == '+inf'
end

-- The value of a score that Redis has accepted. Lua reads numbers with the same function, but takes no empty text.
function words.score(word)
  return tonumber(word) or 0
end

return words
