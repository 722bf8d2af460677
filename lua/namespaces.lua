-- The namespaces being served. A key has at most one. src/common/namespace.ts describes their names.
local context = require('context')
local glob = require('glob')
local lists = require('common.lists')
local pinned = require('storage.pinned')

local sub = string.sub
local namespaces = { list = {}, byPattern = {} }

-- So that a key is not tried against every pattern: the namespaces with each literal prefix, and the
-- lengths of the prefixes that start with each byte.
local byPrefix, prefixLengths = {}, {}

local function addToIndex(namespace)
  local prefix, first = namespace.prefix, sub(namespace.prefix, 1, 1)
  byPrefix[prefix], prefixLengths[first] = byPrefix[prefix] or {}, prefixLengths[first] or {}
  table.insert(byPrefix[prefix], namespace)
  if not lists.setOf(prefixLengths[first])[#prefix] then table.insert(prefixLengths[first], #prefix) end
end

-- As glob.compile, for the name of a namespace, which may have exceptions after its pattern.
function namespaces.compile(name)
  local earlier, exception = string.match(name, '^(.*)\255!(.*)$')
  if not earlier then return glob.compile(name) end
  local isException, matches, prefix = glob.compile(exception), namespaces.compile(earlier)
  return function(key) return matches(key) and not isException(key) end, prefix
end

-- Takes the patterns, sorted, and the set of those in which new keys may be packed.
function namespaces.set(patterns, packing)
  local list, byPattern = {}, {}
  byPrefix, prefixLengths = {}, {}
  for index, pattern in ipairs(patterns) do
    local namespace = namespaces.byPattern[pattern]
    if not namespace then
      local matches, prefix = namespaces.compile(pattern)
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
  local lengths, found = prefixLengths[sub(key, 1, 1)] or lists.NONE, nil
  -- An empty prefix suits any key.
  for at = byPrefix[''] and 0 or 1, #lengths do
    local candidates = byPrefix[sub(key, 1, lengths[at] or 0)] or lists.NONE
    for index = 1, #candidates do
      local candidate = candidates[index]
      if (not found or candidate.rank < found.rank) and candidate.matches(key) then found = candidate end
    end
  end
  return found
end

-- Whether a key is one of those that are packed once they are idle. lua/selection.lua sets `selects`.
function namespaces.packs(namespace, key)
  return namespace and namespace.packing and (not namespace.selects or namespace.selects(key))
end

-- Whether a key that is plain or absent may be packed now.
function namespaces.mayPack(namespace, key)
  return namespaces.packs(namespace, key) and not pinned.plain[key] and not context.inScript
end

function namespaces.mayPackSmall(namespace, key)
  return namespaces.mayPack(namespace, key) and not pinned.big[key]
end

return namespaces
