-- Commands on keys of any type.
local calls = require('common.calls')
local clock = require('common.clock')
local context = require('context')
local entries = require('storage.entries')
local errors = require('common.errors')
local garbage = require('storage.garbage')
local heads = require('storage.heads')
local indexes = require('storage.indexes')
local keys = require('storage.keys')
local listeners = require('listeners')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local pinned = require('storage.pinned')
local records = require('storage.records')
local rows = require('storage.rows')
local stores = require('storage.stores')
local upstream = require('upstream')

local call, native = redis.call, calls.native
local generic = {}

-- In a transaction of reads, so that it need not split the batch.
generic.PING = native

function generic.TYPE(argv, namespace, hash)
  return { ok = keys.typeOf(keys.locate(argv[2], namespace, hash)) }
end

function generic.EXISTS(argv, _, hashes)
  local count = 0
  for index = 2, #argv do
    local key = argv[index]
    local isPlain = call(argv[1], calls.nameFor(key)) == 1
    if isPlain or keys.getPacked(key, namespaces.of(key), hashes and hashes[index - 1]) then count = count + 1 end
  end
  return count
end
generic.TOUCH = generic.EXISTS

-- Deletes a key that does not exist plain, with no look at an entry that cannot have expired. Returns 1 if there was one.
local function deletePacked(store, field, hash)
  local isLive = not entries.mayHaveExpired(store) or entries.get(store, field, hash)
  return isLive and entries.remove(store, field, hash) and 1 or 0
end

local function areAllAbsent(argv)
  return not listeners.plainWrites and calls.callWith('EXISTS', argv[2], argv, 2) == 0
end

-- Appends the replies to a run of DEL or UNLINK, if none of its keys is plain.
function generic.deleteEach(run, namespace, hashes, results)
  local store, before = areAllAbsent(run) and stores.ofStrings(namespace, names.PREFIX), #results
  for number = 1, store and #hashes or 0 do
    results[before + number] = deletePacked(store, string.sub(run[number + 1], namespace.fieldAt), hashes[number])
  end
end

local function deleteAllPacked(argv, firstNamespace, hashes)
  local count = 0
  for index = 2, #argv do
    local key, hash = argv[index], hashes and hashes[index - 1]
    local namespace = hash and firstNamespace or namespaces.of(key)
    local store = namespace and stores.ofStrings(namespace, names.placeOf(key))
    if store then count = count + deletePacked(store, string.sub(key, namespace.fieldAt), hash) end
  end
  return count
end

function generic.DEL(argv, firstNamespace, hashes)
  if areAllAbsent(argv) then return deleteAllPacked(argv, firstNamespace, hashes) end
  local count = 0
  for index = 2, #argv do
    local key = argv[index]
    local namespace, hash = namespaces.of(key), hashes and hashes[index - 1]
    local form, found = (listeners.plainWrites and keys.locateUnpacked or keys.locate)(key, namespace, hash)
    if form ~= 'none' then count = count + 1 end
    if form == 'head' or form == 'plain' then call(argv[1], key) end
    if form == 'head' then garbage.discard(found) end
    -- A packed value under a plain key, which a client that bypassed the proxy made, must not come back.
    if form ~= 'none' and namespace then errors.ignoring(errors.LOST_PART, keys.removePacked, key, namespace, hash) end
  end
  return count
end
generic.UNLINK = generic.DEL

local function timeToLive(unit, absolute)
  return function(argv, namespace, hash)
    local reply = call(argv[1], calls.nameFor(argv[2]))
    if reply ~= -2 then return math.min(reply, numbers.LARGEST) end
    local value, expiresAt = keys.getPacked(argv[2], namespace, hash)
    if not expiresAt then return value and -1 or -2 end
    return math.floor((expiresAt - (absolute and 0 or clock.now())) / unit + (unit > 1 and 0.5 or 0))
  end
end

generic.TTL, generic.PTTL = timeToLive(1000), timeToLive(1)
generic.EXPIRETIME, generic.PEXPIRETIME = timeToLive(1000, true), timeToLive(1, true)

local UNITS = { EXPIRE = 1000, PEXPIRE = 1 }

-- Sessions are given more time on each request, which needs no decoding.
local function renew(key, namespace, field, hash, expiresAt)
  local place = names.placeOf(key)
  if hash and upstream.settings.clustered and rows.renew(namespace, place, field, hash, expiresAt) then return true end
  local store = stores.ofStrings(namespace, place)
  return store and entries.renew(store, field, hash, expiresAt)
end

local function changeExpiry(argv, namespace, hash)
  local key, amount = argv[2], #argv == 3 and UNITS[argv[1]] and numbers.integer(argv[3])
  -- A key that WATCH has pinned in its packed form is unpacked, so that Redis sees the change.
  if amount and amount > 0 and amount < 2 ^ 40 and not listeners.plainWrites and not pinned.plain[key] then
    local field, expiresAt = namespace and string.sub(key, namespace.fieldAt), clock.now() + amount * UNITS[argv[1]]
    if namespace and call('EXISTS', key) == 0 and renew(key, namespace, field, hash, expiresAt) then return 1 end
    local form, found = keys.locate(key, namespace, hash, true)
    if form == 'none' then return 0 end
    if form == 'packed' then
      keys.rewrite(keys.storeFor(key, namespace), key, field, hash, found, expiresAt)
      return 1
    end
  end
  return keys.runNative(argv, namespace)
end

for _, name in ipairs({ 'EXPIRE', 'PEXPIRE', 'EXPIREAT', 'PEXPIREAT', 'PERSIST' }) do generic[name] = changeExpiry end

function generic.RENAME(argv)
  local source, destination = argv[2], argv[3]
  local from, to = namespaces.of(source), namespaces.of(destination)
  local form, found = keys.locateUnpacked(source, from)
  if form == 'none' or source == destination then return native(argv) end
  local oldForm, old = keys.locateUnpacked(destination, to)
  if argv[1] == 'RENAMENX' and oldForm ~= 'none' then return 0 end
  if form == 'head' and (not namespaces.mayPack(to, destination) or indexes.cover(destination)) then
    keys.unpack(source)
    form = 'plain'
  end
  if from then keys.setAsideHidden(source, from) end
  local reply = form == 'head' and heads.rename(found, argv, to) or native(argv)
  if errors.isError(reply) then return reply end
  if oldForm == 'head' then garbage.discard(old) end
  return reply
end
generic.RENAMENX = generic.RENAME

local HEAD_ENCODINGS = { bitmap = 'raw', list = 'quicklist', zset = 'skiplist' }

-- OBJECT and MEMORY USAGE describe the physical key. For a packed one they give a likely answer,
-- so that a tool which samples keys does not unpack them.
function generic.OBJECT(argv, namespace)
  local subject = string.upper(argv[2])
  -- Looking for a head would count as a use of the key.
  local own = subject ~= 'ENCODING' and native(argv)
  if own then return own end
  local form, found = keys.locate(argv[3], namespace)
  if form == 'head' and subject == 'ENCODING' then return HEAD_ENCODINGS[found.state.kind] or 'hashtable' end
  if form ~= 'packed' then return native(argv) end
  if subject == 'IDLETIME' and keys.idleSeconds then return keys.idleSeconds(argv[3], namespace) end
  if subject ~= 'ENCODING' then return subject == 'REFCOUNT' and 1 or 0 end
  local kind = records.typeOf(found)
  if kind ~= 'string' then return kind == 'list' and 'quicklist' or 'listpack' end
  found = records.itemsOf(found)[1]
  return numbers.isInteger(found) and 'int' or #found <= 44 and 'embstr' or 'raw'
end

function generic.MEMORY(argv, namespace)
  local form, found = keys.locate(argv[3], namespace)
  local reply = native(argv)
  if errors.isError(reply) then return reply end
  if form == 'head' then return reply + require('storage.census').bytesOf(found) end
  return form == 'packed' and #argv[3] - #namespace.prefix + #(type(found) == 'table' and found.stored or found) + 4 or reply
end

-- SORT reads keys that it does not name, so those are unpacked too. A script is told of each first. commands.sort has
-- SORT_RO, which unpacks nothing.
function generic.SORT(argv, _, _, beforeUnpacking)
  local source, patterns, destination, at = argv[2], {}, nil, 3
  if #argv > calls.PART then errors.refuse('SORT with a pattern takes at most 4000 words') end
  context.place = false
  local kind = keys.typeOf(keys.locate(source, namespaces.of(source)))
  keys.unpack(source, nil, kind == 'hash' or kind == 'string')
  while argv[at] do
    local word = string.upper(argv[at])
    if word == 'STORE' then destination = argv[at + 1] end
    if word == 'BY' or word == 'GET' then patterns[#patterns + 1] = argv[at + 1] end
    at = at + (word == 'LIMIT' and 3 or (word == 'BY' or word == 'GET' or word == 'STORE') and 2 or 1)
  end
  local elements = patterns[1] and redis.pcall(argv[1], source, 'BY', 'nosort') or {}
  for _, pattern in ipairs(patterns) do
    local before, after = string.match(pattern, '^([^*]*)%*(.*)$')
    local arrow = after and string.find(after, '%->.')
    if arrow then after = string.sub(after, 1, arrow - 1) end
    for _, element in ipairs(before and elements or {}) do
      local key = before .. element .. after
      if names.isPhysical(key) then errors.refuse('this key name is reserved') end
      local namespace = (not upstream.settings.clustered or not errors.isError(redis.pcall('TYPE', key))) and namespaces.of(key)
      local form, found, expiresAt = 'none', nil, nil
      if namespace then form, found, expiresAt = keys.locate(key, namespace) end
      if form == 'packed' or form == 'head' then
        if beforeUnpacking then beforeUnpacking(key, form == 'head' and found) end
        keys.unpackLocated(key, namespace, nil, form, found, expiresAt)
      end
    end
  end
  return destination and keys.runNative(argv, namespaces.of(destination), destination) or native(argv)
end

return generic
