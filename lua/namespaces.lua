-- The namespaces being served. No two overlap, so a key has at most one.
local context = require('context')
local glob = require('glob')

local namespaces = { list = {}, byPattern = {} }

-- Takes the patterns, sorted, and the set of those in which new keys may be packed.
function namespaces.set(patterns, packing)
  local list, byPattern = {}, {}
  for index, pattern in ipairs(patterns) do
    local namespace = namespaces.byPattern[pattern]
    if not namespace then
      local matches, prefix = glob.compile(pattern)
      namespace = { pattern = pattern, matches = matches, prefix = prefix, fieldAt = #prefix + 1 }
    end
    namespace.packing = packing[pattern] or false
    list[index], byPattern[pattern] = namespace, namespace
  end
  namespaces.list, namespaces.byPattern = list, byPattern
end

function namespaces.of(key)
  for _, namespace in ipairs(namespaces.list) do
    if namespace.matches(key) then return namespace end
  end
end

-- Whether a key that is plain or absent may be packed now.
function namespaces.mayPack(namespace, key)
  return namespace and namespace.packing and not context.pins[key] and not context.watches[key]
end

return namespaces
