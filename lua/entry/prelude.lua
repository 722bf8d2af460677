-- Runs ahead of a client's script and gives it a `redis` whose calls see logical keys.
-- The proxy appends to ARGV: MessagePack of what the roster last said, the database, and whether the
-- user is restricted. This is for compatibility, not security: all of it runs as the client.
local context = require('context')
local names = require('storage.names')
local namespaces = require('namespaces')
local shadow = require('entry.shadow')

local restricted = table.remove(ARGV) == '1'
local patterns, prefixes
context.inScript, context.isFresh, context.db = true, true, tonumber(table.remove(ARGV))
context.settings, patterns, prefixes, context.plainOnly, context.events = cmsgpack.unpack(table.remove(ARGV))

if not restricted and context.settings.clustered and KEYS[1] and not names.isStable(names.placeOf(KEYS[1])) then
  error(names.UNSTABLE)
end

-- Only the patterns that the script's words could match are compiled. Without a word, all are.
local compiled = {}

local function namespaceOf(word)
  if not word then return namespaces.set(patterns, {}) end
  local isCandidate = false
  for index = 1, #prefixes do
    if string.sub(word, 1, #prefixes[index]) == prefixes[index] then
      isCandidate = true
      if not namespaces.byPattern[patterns[index]] then
        compiled[#compiled + 1] = patterns[index]
        namespaces.set(compiled, {})
      end
    end
  end
  return isCandidate and namespaces.of(word)
end

return shadow.open(namespaceOf, restricted and KEYS)
