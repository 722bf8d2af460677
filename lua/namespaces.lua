-- The namespaces being served. A key has at most one.
local context = require('context')
local glob = require('glob')
local lists = require('common.lists')
local pinned = require('storage.pinned')

local sub = string.sub
local namespaces = { list = {}, byPattern = {} }

-- So that a key is not tried against every pattern: the namespaces with each literal prefix, and the
-- lengths of the prefixes that start with each byte. An empty prefix starts with any.
local ONLY_EMPTY = { [0] = true }
local byPrefix, prefixLengths = {}, {}

local function addToIndex(namespace)
  local prefix, first = namespace.prefix, sub(namespace.prefix, 1, 1)
  byPrefix[prefix], prefixLengths[first] = byPrefix[prefix] or {}, prefixLengths[first] or { [0] = true }
  table.insert(byPrefix[prefix], namespace)
  prefixLengths[first][#prefix] = true
end

-- Takes the patterns, sorted, and the set of those in which new keys may be packed.
function namespaces.set(patterns, packing)
  local list, byPattern = {}, {}
  byPrefix, prefixLengths = {}, {}
  for index, pattern in ipairs(patterns) do
    local namespace = namespaces.byPattern[pattern]
    if not namespace then
      local matches, prefix = glob.compile(pattern)
      namespace = { pattern = pattern, matches = matches, prefix = prefix, fieldAt = #prefix + 1 }
    end
    namespace.packing, namespace.rank = packing[pattern] or false, index
    list[index], byPattern[pattern] = namespace, namespace
    addToIndex(namespace)
  end
  namespaces.list, namespaces.byPattern = list, byPattern
end

-- Two proxies can add patterns that overlap. Then the first counts, as it does in the proxy.
function namespaces.of(key)
  local found
  for length in pairs(prefixLengths[sub(key, 1, 1)] or ONLY_EMPTY) do
    local candidates = byPrefix[sub(key, 1, length)] or lists.NONE
    for index = 1, #candidates do
      local candidate = candidates[index]
      if (not found or candidate.rank < found.rank) and candidate.matches(key) then found = candidate end
    end
  end
  return found
end

-- Whether a key that is plain or absent may be packed now.
function namespaces.mayPack(namespace, key)
  return namespace and namespace.packing and not pinned.plain[key] and not context.inScript
end

function namespaces.mayPackSmall(namespace, key)
  return namespaces.mayPack(namespace, key) and not pinned.big[key]
end

return namespaces
