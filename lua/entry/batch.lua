-- Runs a batch of clients' commands and returns their replies.
-- Argument: MessagePack of { db, codes, onlyReads, pattern, slot, words, hash, more, pattern, ... }.
-- `codes` maps a symbol table's id to coded values. A command comes with its first key's namespace, its keys'
-- slot on a Cluster, and the hash of the field that it looks up; any of the four may be false. A run, or a command
-- that takes many keys or fields, has a list of hashes instead, with false for a key of another namespace.
-- `more` is for entry.reads. On a Cluster, a run on keys has their slots there, and none of its own.
-- A hash is the low 31 bits of the stored field's CRC32. Its sign bit says one thing: the entry is stored as it is, so
-- the engine need not look at its bytes. That holds for a field that needs no encoding, together with any value that
-- follows it, and in a set for an integer. Only a symbol table may still shorten the value.
local calls = require('common.calls')
local coding = require('storage.coding')
local commands = require('commands.table')
local context = require('context')
local errors = require('common.errors')
local events = require('storage.events')
local keys = require('storage.keys')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local partialReads = require('entry.partial_reads')
local runs = require('entry.runs')
local stores = require('storage.stores')
local usage = require('entry.usage')
local values = require('commands.values')

local attempt, handlers = errors.attempt, commands.handlers
handlers.VALUES, values.onRecord, values.admitRecord = values.VALUES, keys.onPacked, partialReads.admit

-- The engine runs as a user who could run everything when the proxy last looked, which is under a second ago. Redis's
-- error for a command that it has lost since would speak of a script that the client never sent.
local function reworded(reply)
  local text = errors.isError(reply) and reply.err or ''
  if string.find(text, '^ERR ACL failure in script') or string.find(text, '^ERR The user executing the script') then
    return { err = 'NOPERM Shardlet: this user has no permissions to run the commands that packed keys need' }
  end
  return reply
end

local function runAll(batch)
  local results = {}
  for at = 4, #batch, 5 do
    local namespace, slot, words, hash = namespaces.byPattern[batch[at]], batch[at + 1], batch[at + 2], batch[at + 3]
    local run = runs[words[1]]
    context.place = slot and names.placeOfSlot(slot)
    usage.note(words[1], hash)
    if slot and not names.isStable(context.place) then
      for _ = 1, run and #hash or 1 do results[#results + 1] = names.UNSTABLE end
    elseif run then
      run(words, namespace, hash, results, batch[at + 4])
    else
      results[#results + 1] = attempt(handlers[words[1]], words, namespace, hash) or false
    end
  end
  for at = 1, errors.wasCaught and #results or 0 do results[at] = reworded(results[at]) end
  return results
end

-- The keys that a batch of reads has missed, once for each time that Redis would have looked.
local function missesOf(batch)
  local missed = {}
  for at = 6, #batch, 5 do
    local words = batch[at]
    if words[1] == 'VALUES' and #words < calls.PART then words = { unpack(words, 3) } end
    words[1] = string.gsub(words[1], '^%?', '')
    local named = words[1] == 'read' and { unpack(words, 2) } or words[1] ~= 'OBJECT' and words[1] ~= 'MEMORY'
      and redis.pcall('COMMAND', 'GETKEYS', unpack(words))
    context.place = false
    for _, key in ipairs(named or lists.NONE) do
      if keys.locate(key, namespaces.of(key)) == 'none' then missed[#missed + 1] = key end
    end
  end
  return missed
end

local function answer(batch)
  context.db, coding.offered = batch[1], batch[2] or {}
  if not events.wantMisses() then return runAll(batch) end
  local results = events.probing(runAll, batch)
  for _, key in ipairs(batch[3] and events.probing(missesOf, batch) or lists.NONE) do redis.pcall('EXISTS', key) end
  return results
end

return function(bytes, mayWrite)
  local results = stores.saving(mayWrite, answer, cmsgpack.unpack(bytes))
  return results.err and reworded(results) or results
end
