-- The hash of trained codings. Its fields are a coding's id, `retired:` and an id, or `family:` and a name.
-- On a Cluster, each request has the `slot` of the copy that it is about.
local copies = require('storage.copies')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local call = redis.call
local codings = {}

local function onCopy(run)
  return function(request)
    if request.slot and not names.isStable(names.placeOfSlot(request.slot)) then return names.UNSTABLE end
    return run(names.codings(request.slot), request)
  end
end

-- Lists the fields and their values, with the size of each coding in place of its bytes.
codings.list = onCopy(function(key)
  local fields = {}
  for name in pairs(copies.fieldsOf(key)) do
    local isNote = string.find(name, ':', 1, true)
    local value = isNote and copies.get(key, name) or not isNote and tostring(call('HSTRLEN', key, name))
    if value then fields[#fields + 1] = { name = name, value = value } end
  end
  return { fields = fields }
end)

-- { name }
codings.get = onCopy(function(key, request) return { value = copies.get(key, request.name) or nil } end)

-- { fields }: sets them all at once.
codings.put = onCopy(function(key, request)
  for name, value in pairs(request.fields) do copies.put(key, name, value) end
end)

-- { names }: deletes nothing if a store lists one of them. A swap of databases can hide a store from the proxy's search.
codings.delete = onCopy(function(key, request)
  local isDoomed = lists.setOf(request.names)
  for _, namespace in ipairs(not request.slot and namespaces.list or lists.NONE) do
    local store = stores.ofStrings(namespace, names.PREFIX)
    for _, id in pairs(store and store.state.codings or lists.NONE) do
      if isDoomed[id] then return end
    end
  end
  for _, name in ipairs(request.names) do copies.remove(key, name) end
end)

return codings
