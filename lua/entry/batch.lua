-- Runs a batch of clients' commands and returns their replies.
-- Argument: MessagePack of { db, codes, pattern, words, hash, pattern, words, hash, ... }.
-- `codes` maps a symbol table's id to coded values. A command comes with its first key's namespace and the
-- CRC32 of the field that it looks up; any of the three may be false. A run, or a command that takes many
-- keys or fields, has a list of hashes instead, with false for a key of another namespace.
local coding = require('storage.coding')
local commands = require('commands.table')
local context = require('context')
local names = require('storage.names')
local namespaces = require('namespaces')
local runs = require('entry.runs')
local stores = require('storage.stores')

local attempt = context.attempt
local KEY_AT = { OBJECT = 3, MEMORY = 3, SINTERCARD = 3, SLOTS = 0, PING = 0 }

local function isStable(argv, known)
  local key = argv[KEY_AT[argv[1]] or 2]
  local place = key and names.placeOf(key)
  if place and known[place] == nil then known[place] = names.isStable(place) end
  return not place or known[place]
end

return function(bytes)
  local batch, replies, stable = cmsgpack.unpack(bytes), {}, context.settings.clustered and {}
  context.db, coding.offered = batch[1], batch[2] or {}
  for at = 3, #batch, 3 do
    local namespace, words, hash = namespaces.byPattern[batch[at]], batch[at + 1], batch[at + 2]
    local run = runs[words[1]]
    if run then
      run(words, namespace, hash, replies)
    elseif stable and not isStable(words, stable) then
      replies[#replies + 1] = names.UNSTABLE
    else
      replies[#replies + 1] = attempt(commands.run, words, namespace, hash) or false
    end
  end
  stores.saveAll()
  return replies
end
