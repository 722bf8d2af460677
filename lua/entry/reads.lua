-- A run of reads that the proxy can answer from records: { 'read', key, key, ... }. Most such keys are packed, so
-- the commands' other words stay in MessagePack until one is not. That holds words and hash for each command in
-- turn, as in a batch, and false for both of a GET.
local calls = require('common.calls')
local coding = require('storage.coding')
local commands = require('commands.table')
local entries = require('storage.entries')
local errors = require('common.errors')
local keys = require('storage.keys')
local lists = require('common.lists')
local names = require('storage.names')
local pages = require('storage.pages')
local partialReads = require('entry.partial_reads')
local replies = require('commands.replies')
local stores = require('storage.stores')

local call, byte, sub, handlers = redis.call, string.byte, string.sub, commands.handlers

-- Redis's own reply to these, as to GET, is no shorter than the record.
local WHOLE = { HGETALL = true, SMEMBERS = true }

-- Of the run in hand.
local packedWords, wordLists

-- The words of a command, or false for a GET.
local function wordsOf(number)
  wordLists = wordLists or packedWords and cmsgpack.unpack(packedWords) or lists.NONE
  return wordLists[2 * number - 1]
end

-- For a key of any form.
local function read(number, key, namespace, keyHash)
  local argv = wordsOf(number)
  if not argv then return handlers.GET({ 'GET', key }, namespace, keyHash) end
  local form, found = keys.locate(key, namespace, keyHash)
  if form == 'packed' then return replies.ofPacked(found) end
  -- A scan has the same kind of cursor in each form, since its key may get a head between two steps.
  local handler = (form == 'head' or argv[1] == 'HSCAN' or argv[1] == 'SSCAN') and handlers[argv[1]]
  if handler then return replies.ofPlain(handler(argv, namespace, wordLists[2 * number])) end
  return form == 'head' and errors.WRONGTYPE or replies.ofPlain(calls.native(argv))
end

-- Appends the replies for packed keys, and false for the others. Returns the numbers of those that are left to read(),
-- or nil for all.
local function readPacked(run, namespace, hashes, results)
  local plain = call('EXISTS', unpack(run, 2))
  local store = namespace and 2 * plain < #hashes and stores.ofStrings(namespace, names.placeOf(run[2]))
  if not store then return nil end
  local fieldAt, hasSheets, before, left, leftKeys = namespace.fieldAt, store.state.sheets[1], #results, {}, {}
  -- By a record's second byte, which names its coding.
  local endings = {}
  for number = 1, #hashes do
    local field, stored, _, hasExpired = sub(run[number + 1], fieldAt), nil, nil, nil
    local value = hasSheets and pages.get(store, field)
    if not value then stored, _, hasExpired = entries.read(store, field, hashes[number]) end
    local tag, second = byte(stored or '', 1, 2)
    if tag == coding.RECORD and endings[second] then
      value = stored .. endings[second]
    elseif value or stored then
      value = value or coding.decodeValue(store, stored)
      if tag == coding.RECORD then endings[second] = replies.endingOf(value) end
      value = (tag == coding.RECORD or wordsOf(number)) and replies.ofPacked(value) or replies.ofPlain(value)
    elseif plain > 0 or hasExpired or wordsOf(number) then
      left[#left + 1], leftKeys[#left + 1] = number, run[number + 1]
    end
    results[before + number] = value or false
  end
  -- A plain key wins over a record, so each plain one must be among those that had none.
  return (plain == 0 or left[1] and call('EXISTS', unpack(leftKeys)) == plain) and left or nil
end

return function(run, namespace, hashes, results, words)
  local before = #results
  packedWords, wordLists = words, nil
  local succeeded, left = pcall(readPacked, run, namespace, hashes, results)
  left = succeeded and left
  for at = 1, #(left or hashes) do
    local number = left and left[at] or at
    results[before + number] = errors.attempt(read, number, run[number + 1], namespace, hashes[number]) or false
  end
  for number = 1, partialReads.areLimited() and #hashes or 0 do
    local argv, reply = wordsOf(number), results[before + number]
    if argv and not WHOLE[argv[1]] and replies.isPacked(reply) then results[before + number] = partialReads.admit(reply) end
  end
  packedWords, wordLists = nil, nil
end
