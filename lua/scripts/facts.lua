-- What a script knows of a command, by its name in upper case. src/rewrite/scripts/known-commands.ts makes the lists.
local known = require('scripts.known')

return setmetatable({}, { __index = function(facts, name)
  local function isIn(list) return string.find(list, ' ' .. name .. ' ', 1, true) ~= nil end
  local arity = tonumber(string.match(known.arities, ' ' .. string.gsub(name, '%p', '%%%0') .. '(%-?%d+) ') or '')
  local writes = isIn(known.writes)
  facts[name] = {
    isIn = isIn, hasOneKey = isIn(known.oneKey), mayReachFar = isIn(known.farReaching), writes = writes,
    grows = isIn(known.grows), arity = arity or -1,
    -- A name that is not listed may be any command, renamed.
    isListed = arity ~= nil, mayWrite = writes or arity == nil,
  }
  return facts[name]
end })
