-- Runs a batch of clients' commands and returns their replies.
-- Argument: MessagePack of { db, codes, pattern, hash, words, pattern, hash, words, ... }.
-- `codes` maps a symbol table's id to coded values. A command comes with its first key's namespace
-- and the CRC32 of the field that it looks up; either may be false.
local coding = require('storage.coding')
local commands = require('commands.table')
local context = require('context')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local KEY_AT = { OBJECT = 3, MEMORY = 3, SINTERCARD = 3, SLOTS = 0 }

-- Commands that need not look for a plain key when one EXISTS has shown that the batch has none.
local handlers = commands.handlers
local shortcuts = {
  GET = function(argv, namespace, hash) return keys.getPacked(argv[2], namespace, hash) or false end,
  SET = handlers.SET,
  SETEX = handlers.SETEX,
  PSETEX = handlers.PSETEX,
}

local function hasNoPlainKey(batch)
  local batchKeys = {}
  for at = 5, #batch, 3 do
    if not shortcuts[batch[at][1]] then break end
    batchKeys[#batchKeys + 1] = batch[at][2]
  end
  return batchKeys[1] and redis.call('EXISTS', unpack(batchKeys)) == 0
end

local function runFrom(batch, replies)
  local clustered, byPattern, run = context.settings.clustered, namespaces.byPattern, commands.run
  local count, stable = #replies, clustered and {}
  local absent = count == 0 and not clustered and not context.plainOnly and hasNoPlainKey(batch)
  for at = 3 * count + 3, #batch, 3 do
    local argv, reply, madePlain = batch[at + 2], names.UNSTABLE, nil
    local shortcut = absent and shortcuts[argv[1]]
    local key = clustered and argv[KEY_AT[argv[1]] or 2]
    local place = key and names.placeOf(key)
    if place and stable[place] == nil then stable[place] = names.isStable(place) end
    if shortcut then
      reply, madePlain = shortcut(argv, byPattern[batch[at]], batch[at + 1], true)
    elseif not place or stable[place] then
      reply = run(argv, byPattern[batch[at]], batch[at + 1])
    end
    absent = shortcut and not madePlain
    count = count + 1
    replies[count] = reply or false
  end
end

return function(bytes)
  local batch, replies = cmsgpack.unpack(bytes), {}
  context.db, coding.offered = batch[1], batch[2]
  repeat
    local failure = context.attempt(runFrom, batch, replies)
    replies[#replies + 1] = failure
  until not failure
  stores.saveAll()
  return replies
end
