-- Runs a batch of clients' commands and returns their replies.
-- Argument: MessagePack of { db, codes, pattern, slot, words, hash, pattern, slot, words, hash, ... }.
-- `codes` maps a symbol table's id to coded values. A command comes with its first key's namespace, its keys'
-- slot on a Cluster, and the hash of the field that it looks up; any of the four may be false. A run, or a command
-- that takes many keys or fields, has a list of hashes instead, with false for a key of another namespace.
-- A hash is the low 31 bits of the stored field's CRC32. It is negative, by 2^31, for a set's integer, and for a
-- field that is stored as it is and is followed by a word that would be too, but for symbol coding.
local coding = require('storage.coding')
local commands = require('commands.table')
local context = require('context')
local names = require('storage.names')
local namespaces = require('namespaces')
local runs = require('entry.runs')
local stores = require('storage.stores')

local attempt = context.attempt

local function isStable(place, known)
  if known[place] == nil then known[place] = names.isStable(place) end
  return known[place]
end

return function(bytes)
  local batch, replies, stable = cmsgpack.unpack(bytes), {}, context.settings.clustered and {}
  context.db, coding.offered = batch[1], batch[2] or {}
  for at = 3, #batch, 4 do
    local namespace, slot, words, hash = namespaces.byPattern[batch[at]], batch[at + 1], batch[at + 2], batch[at + 3]
    local run = runs[words[1]]
    context.place = slot and names.placeOfSlot(slot)
    if run then
      run(words, namespace, hash, replies)
    elseif slot and not isStable(context.place, stable) then
      replies[#replies + 1] = names.UNSTABLE
    else
      replies[#replies + 1] = attempt(commands.run, words, namespace, hash) or false
    end
  end
  stores.saveAll()
  return replies
end
