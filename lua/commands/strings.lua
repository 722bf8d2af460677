-- String commands. Each takes the command's words, the first key's namespace, and the hash of
-- its field if the proxy sent one. One that takes many keys gets a list of those.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local clock = require('common.clock')
local context = require('context')
local entries = require('storage.entries')
local errors = require('common.errors')
local keys = require('storage.keys')
local listeners = require('listeners')
local lists = require('common.lists')
local many = require('storage.many')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local records = require('storage.records')
local replies = require('commands.replies')
local rows = require('storage.rows')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, sub, native, OK, NONE = redis.call, string.sub, calls.native, calls.OK, lists.NONE
local strings = {}

local function isBitmap(form, found)
  return form == 'head' and found.state.kind == 'bitmap'
end

-- The reply for a packed value, or `otherwise` if it is no string. A proxy decodes a record itself.
local function replyOf(value, otherwise)
  if type(value) ~= 'table' then return replies.ofPlain(value) end
  if records.typeOf(value) ~= 'string' then return otherwise end
  return context.answersScript and records.itemsOf(value)[1] or replies.ofPacked(value)
end

local function get(key, namespace, hash, otherwise)
  local form, found = keys.locate(key, namespace, hash)
  if isBitmap(form, found) then return replyOf(bitmaps.read(found, 0, found.state.length - 1)) end
  if form == 'plain' and found == 'string' then return replyOf(call('GET', key)) end
  return form == 'packed' and replyOf(found, otherwise) or form ~= 'none' and otherwise
end

function strings.GET(argv, namespace, hash)
  return get(argv[2], namespace, hash, errors.WRONGTYPE)
end

function strings.MGET(argv, namespace, hashes)
  local store = namespace and stores.ofStrings(namespace, names.placeOf(argv[2]))
  local read, fieldAt, results = store and many.reader(store), store and namespace.fieldAt, {}
  for first = 2, #argv, calls.PART do
    local last = math.min(first + calls.PART - 1, #argv)
    local others = call('EXISTS', unpack(argv, first, last))
    local values = others > 0 and call('MGET', unpack(argv, first, last)) or NONE
    for index = 1, #values do others = others - (values[index] and 1 or 0) end
    for index = first, last do
      local key, hash, value = argv[index], hashes and hashes[index - 1], values[index - first + 1]
      if not value and (others > 0 or not hash) then
        value = get(key, hash and namespace or namespaces.of(key), hash, false)
      else
        value = replyOf(value or store and read(store, sub(key, fieldAt), hash), false)
      end
      results[index - 1] = value or false
    end
  end
  return results
end

-- Sets a key that does not exist plain, without reading its old value. Returns whether it is packed.
-- A caller that has the key's store passes it, and its many.writer.
local function setAbsent(key, namespace, hash, value, expiresAt, known, put)
  if #value <= keys.maxShortBytes() and namespaces.mayPackSmall(namespace, key)
    and not (expiresAt and expiresAt < clock.now() + keys.MIN_TTL_MS) then
    local field, mayGoByRow = sub(key, namespace.fieldAt), hash and not known and upstream.settings.clustered
    if mayGoByRow and rows.put(namespace, names.placeOf(key), field, hash, value, expiresAt) then return true end
    local store = known or keys.storeFor(key, namespace)
    if store and (put or entries.put)(store, field, hash, value, expiresAt) then return true end
  end
  keys.setPlain(key, namespace, hash, value, expiresAt)
  return false
end

local UNITS = { EX = 1000, PX = 1, EXAT = 1000, PXAT = 1 }

-- The time that an option such as EX 10 stands for, if it is well formed and still to come.
local function expiryOf(unit, amount)
  amount = UNITS[unit] and numbers.integer(amount)
  if not amount or amount <= 0 or amount >= 2 ^ 41 then return nil end
  local expiresAt = amount * UNITS[unit] + (#unit == 2 and clock.now() or 0)
  return expiresAt > clock.now() and expiresAt or nil
end

-- The options of SET that work on a key of any type, and so on a head, with the number of words that each takes.
local BLIND_OPTIONS = { NX = 1, XX = 1, KEEPTTL = 1, EX = 2, PX = 2, EXAT = 2, PXAT = 2 }

-- Any other option may look at the old value, as GET and IFEQ do.
local function mayReadOldValue(argv)
  local at = 4
  while argv[at] do
    local words = BLIND_OPTIONS[string.upper(argv[at])]
    if not words then return true end
    at = at + words
  end
  return false
end

-- Anything but a plain overwrite is left to Redis, with its options and its errors.
local function set(argv, namespace, hash, value, expiresAt, isOverwrite)
  if isOverwrite and not listeners.plainWrites and call('EXISTS', argv[2]) == 0 then
    setAbsent(argv[2], namespace, hash, value, expiresAt)
    return OK
  end
  if argv[1] == 'SET' and mayReadOldValue(argv) and isBitmap(keys.locate(argv[2], namespace)) then keys.unpack(argv[2]) end
  return keys.runNative(argv, namespace)
end

function strings.SET(argv, namespace, hash)
  local expiresAt = #argv == 5 and expiryOf(string.upper(argv[4]), argv[5]) or nil
  return set(argv, namespace, hash, argv[3], expiresAt, #argv == 3 or expiresAt)
end

function strings.SETEX(argv, namespace, hash)
  local expiresAt = expiryOf(argv[1] == 'SETEX' and 'EX' or 'PX', argv[3])
  return set(argv, namespace, hash, argv[4], expiresAt, expiresAt)
end
strings.PSETEX = strings.SETEX

-- Sets each key to the word after it, and appends OK for each.
function strings.setEach(argv, namespace, hashes, results)
  local named, before = {}, #results
  for index = 2, #argv, 2 do named[index / 2] = argv[index] end
  -- The command may name a key again after making it plain, so this can turn false.
  local nonePlain = calls.callWith('EXISTS', argv[2], named) == 0
  local store = namespace and stores.ofStrings(namespace, names.placeOf(argv[2]))
  local put = store and many.writer(store)
  for number = 1, #named do
    local key, value, hash = named[number], argv[2 * number + 1], hashes[number]
    local own = hash and namespace or namespaces.of(key)
    if listeners.plainWrites or not nonePlain and call('EXISTS', key) == 1 then
      keys.runNative({ 'SET', key, value }, own)
    else
      nonePlain = setAbsent(key, own, hash, value, nil, hash and store, hash and put) and nonePlain
    end
    results[before + number] = OK
  end
end

-- The same on a Cluster, where each key has its own slot. It stops at one that is not stable.
function strings.setEachInSlot(argv, namespace, hashes, results, slots)
  local before = #results
  for number = 1, listeners.plainWrites and 0 or #hashes do
    local key, value, place = argv[2 * number], argv[2 * number + 1], names.placeOfSlot(slots[number])
    context.place = place
    if names.isAbsent(key, place) then
      setAbsent(key, namespace, hashes[number], value)
    elseif names.isStable(place) then
      keys.runNative({ 'SET', key, value }, namespace)
    else
      return
    end
    results[before + number] = OK
  end
end

function strings.MSET(argv, namespace, hashes)
  if #argv % 2 == 0 then return native({ argv[1], argv[2], '', argv[2] }) end
  strings.setEach(argv, namespace, hashes or NONE, {})
  return OK
end

return strings
