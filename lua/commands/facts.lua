-- What a script knows of a command, by its name in upper case. The bundler makes the lists from the server's commands.
local known = require('commands.known')

return setmetatable({}, { __index = function(facts, name)
  local function isIn(list) return string.find(list, ' ' .. name .. ' ', 1, true) ~= nil end
  local arity = tonumber(string.match(known.arities, ' ' .. string.gsub(name, '%p', '%%%0') .. '(%-?%d+) ') or '')
  facts[name] = {
    isIn = isIn, hasOneKey = isIn(known.oneKey), reachesFar = isIn(known.farReaching), writes = isIn(known.writes),
    grows = isIn(known.grows), arity = arity or -1,
    -- A name that is not listed may be any command, renamed.
    isListed = arity ~= nil, isRepeatable = arity and not isIn(known.writes) and not string.find(name, 'PUBLISH'),
  }
  return facts[name]
end })
