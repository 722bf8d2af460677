-- The hash of trained codings. Its fields are a coding's id, `retired:` and an id, or `family:` and a name.
-- These functions take a list of words, of which the first is the slot of a Cluster's copy, or empty.
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local call = redis.call
local codings = {}

local function onCopy(run)
  return function(words)
    local slot = tonumber(words[1])
    if slot and not names.isStable(names.placeOfSlot(slot)) then return names.UNSTABLE end
    return run(names.codings(slot), words)
  end
end

-- The fields and their values in turn, with the size of each coding in place of its bytes.
codings.list = onCopy(function(key)
  local reply = {}
  for _, field in ipairs(call('HKEYS', key)) do
    local isNote = string.find(field, ':', 1, true)
    reply[#reply + 1], reply[#reply + 2] = field, isNote and call('HGET', key, field) or call('HSTRLEN', key, field)
  end
  return reply
end)

-- Words: a field.
codings.get = onCopy(function(key, words) return call('HGET', key, words[2]) end)

-- Words: fields and values in turn.
codings.put = onCopy(function(key, words) return call('HSET', key, unpack(words, 2)) end)

-- Words: fields. A swap of databases can hide a store from the proxy's search, but not from this.
codings.delete = onCopy(function(key, words)
  for _, namespace in ipairs(words[1] == '' and namespaces.list or lists.NONE) do
    local store = stores.ofStrings(namespace, names.PREFIX)
    for _, id in pairs(store and store.state.codings or lists.NONE) do
      for _, field in ipairs(words) do
        if field == id then return 0 end
      end
    end
  end
  return call('HDEL', key, unpack(words, 2))
end)

return codings
