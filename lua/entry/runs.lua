-- Runs of one frequent command, which share the work of finding their store.
-- A run is { name, key, hash, word, [value], hash, word, [value], ... }. For GET and SET the key is
-- false and each word is a key; for the others each word is a field of that key.
local collections = require('storage.collections')
local commands = require('commands.table')
local context = require('context')
local entries = require('storage.entries')
local keys = require('storage.keys')
local members = require('commands.members')
local names = require('storage.names')
local stores = require('storage.stores')

local call, sub, OK = redis.call, string.sub, context.OK
local runs = { STRIDES = { GET = 2, SET = 3, HGET = 2, HSET = 3, SISMEMBER = 2, SADD = 2 } }

-- Each of these appends replies for as many of the run's commands as it can, from the first on.
local shortcuts = {}

local function wordsOf(run, stride)
  local words, count = {}, 0
  for at = 4, #run, stride do
    count = count + 1
    words[count] = run[at]
  end
  return words
end

function shortcuts.GET(run, namespace, replies)
  local words, count = wordsOf(run, 2), #replies
  local plainCount = call('EXISTS', unpack(words))
  local plain = plainCount > 0 and call('MGET', unpack(words))
  for index = 1, plain and #words or 0 do plainCount = plainCount - (plain[index] and 1 or 0) end
  -- Some key is of another type.
  if plainCount > 0 then return end
  local store, fieldAt = stores.ofStrings(namespace, names.PREFIX), namespace.fieldAt
  local get = store and entries.reader(store)
  for index = 1, #words do
    replies[count + index] = plain and plain[index] or get and get(sub(words[index], fieldAt), run[2 * index + 1]) or false
  end
end

function shortcuts.SET(run, namespace, replies)
  local store, count = stores.ofStrings(namespace, names.PREFIX), #replies
  if not store or not namespace.packing or call('EXISTS', unpack(wordsOf(run, 3))) > 0 then return end
  local fieldAt, pins, watches, put = namespace.fieldAt, context.pins, context.watches, entries.writer(store)
  for at = 3, #run, 3 do
    local key = run[at + 1]
    if pins[key] or watches[key] then return end
    local packed = put(sub(key, fieldAt), run[at], run[at + 2])
    if not packed then keys.setPlain(key, run[at + 2]) end
    count = count + 1
    replies[count] = OK
    -- The run may name this key again, and it is plain now.
    if not packed then return end
  end
end

-- Makes a shortcut of `serve(store, run, replies)`. A plain key is left to Redis, with `native` if that cannot make it grow.
local function onCollection(kind, native, serve)
  return function(run, namespace, replies)
    local form, found = keys.locate(run[2], namespace)
    if form == 'head' and found.state.kind == kind then return serve(found, run, replies) end
    if not native or form ~= 'none' and found ~= kind or form == 'packed' then return end
    for _, reply in ipairs(call(native, run[2], unpack(wordsOf(run, 2)))) do replies[#replies + 1] = reply end
  end
end

local function lookUp(store, run, replies)
  local get, count, isSet = entries.reader(store), #replies, store.state.kind == 'set'
  local hasRemainder = collections.hasRemainder(store)
  for at = 3, #run, 2 do
    local value = get(run[at + 1], run[at]) or hasRemainder and members.getPlain(store, run[at + 1])
    count = count + 1
    replies[count] = isSet and (value and 1 or 0) or value
  end
end

local function add(store, run, replies)
  local put, count, isSet, changed = entries.writer(store), #replies, store.state.kind == 'set', false
  for at = 3, #run, isSet and 2 or 3 do
    local added = members.put(store, run[at + 1], run[at], isSet and '' or run[at + 2], put)
    count, changed = count + 1, changed or not isSet or added == 1
    replies[count] = added
  end
  if changed then collections.written(store) end
end

shortcuts.HGET, shortcuts.SISMEMBER = onCollection('hash', 'HMGET', lookUp), onCollection('set', 'SMISMEMBER', lookUp)
shortcuts.HSET, shortcuts.SADD = onCollection('hash', nil, add), onCollection('set', nil, add)

-- Appends a reply for each command of the run.
function runs.run(run, namespace, replies)
  local name, key, before = run[1], run[2], #replies
  local stride = runs.STRIDES[name]
  if not context.plainOnly then shortcuts[name](run, namespace, replies) end
  for at = 3 + (#replies - before) * stride, #run, stride do
    local value = stride == 3 and run[at + 2] or nil
    local argv = key and { name, key, run[at + 1], value } or { name, run[at + 1], value }
    replies[#replies + 1] = context.attempt(commands.run, argv, namespace, run[at]) or false
  end
end

return runs
