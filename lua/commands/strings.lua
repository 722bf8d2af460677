-- String commands. Each takes the command's words, the first key's namespace, and the hash of
-- its field if the proxy sent one. One that takes many keys gets a list of those.
local bitmaps = require('storage.bitmaps')
local collections = require('storage.collections')
local context = require('context')
local keys = require('storage.keys')
local many = require('storage.many')
local names = require('storage.names')
local namespaces = require('namespaces')
local stores = require('storage.stores')

local call, sub, native, integer, OK, NONE = redis.call, string.sub, context.native, context.integer, context.OK, context.NONE
local strings = {}

-- Doubles are exact well past this, so sums of two such numbers are too.
local SAFE = 2 ^ 51

local function isBitmap(form, found)
  return form == 'head' and found.state.kind == 'bitmap'
end

-- The value of a key that keys.locate found not to be plain, or false if it is no string.
local function packedValue(form, found)
  return form == 'packed' and found or isBitmap(form, found) and bitmaps.read(found, 0, found.state.length - 1)
end

function strings.GET(argv, namespace, hash)
  local form, found = keys.locate(argv[2], namespace, hash)
  return packedValue(form, found) or form ~= 'none' and native(argv)
end

-- Appends the value of each key, or false. Where some key is no plain string, `getOne(key, namespace, hash)` answers.
function strings.getEach(argv, namespace, hashes, replies, getOne)
  local store = namespace and stores.ofStrings(namespace, names.placeOf(argv[2]))
  local get, fieldAt, before = store and many.reader(store), store and namespace.fieldAt, #replies - 1
  for first = 2, #argv, context.PART do
    local last = math.min(first + context.PART - 1, #argv)
    local others = call('EXISTS', unpack(argv, first, last))
    local values = others > 0 and call('MGET', unpack(argv, first, last)) or NONE
    for index = 1, #values do others = others - (values[index] and 1 or 0) end
    for index = first, last do
      local key, hash, value = argv[index], hashes[index - 1], values[index - first + 1]
      if not value and (others > 0 or not hash) then
        value = getOne(key, hash and namespace or namespaces.of(key), hash)
      elseif not value and store then
        value = get(store, sub(key, fieldAt), hash)
      end
      replies[before + index] = value or false
    end
  end
end

local function getString(key, namespace, hash)
  return namespace and packedValue(keys.locate(key, namespace, hash))
end

function strings.MGET(argv, namespace, hashes)
  local replies = {}
  strings.getEach(argv, namespace, hashes or NONE, replies, getString)
  return replies
end

-- A write that reads the old value, left to Redis.
local function rewrite(argv, namespace, hash)
  local form, found, expiresAt = keys.locate(argv[2], namespace, hash, true)
  if isBitmap(form, found) then
    keys.unpack(argv[2])
    form = 'plain'
  end
  return keys.runPlain(argv, namespace, hash, form, found, expiresAt)
end

strings.GETSET, strings.GETDEL, strings.GETEX, strings.INCRBYFLOAT = rewrite, rewrite, rewrite, rewrite

local UNITS = { EX = 1000, PX = 1, EXAT = 1000, PXAT = 1 }

-- The time that an option such as EX 10 stands for, if it is well formed and still to come.
local function expiryOf(unit, amount)
  amount = integer(amount)
  if not amount or amount <= 0 or amount >= SAFE / 1000 then return nil end
  local expiresAt = amount * UNITS[unit] + (#unit == 2 and context.now() or 0)
  return expiresAt > context.now() and expiresAt or nil
end

local NO_OPTIONS = {}

-- The options of a SET, or nil if Redis had better judge them.
local function optionsOf(argv)
  if not argv[4] then return NO_OPTIONS end
  local options, at = {}, 4
  while argv[at] do
    local word = string.upper(argv[at])
    if UNITS[word] and not options.expiresAt and not options.KEEPTTL then
      options.expiresAt, at = expiryOf(word, argv[at + 1]), at + 1
      if not options.expiresAt then return nil end
    elseif word == 'GET' or word == 'NX' and not options.XX or word == 'XX' and not options.NX
      or word == 'KEEPTTL' and not options.expiresAt then
      options[word], options.readsOld = true, true
    else
      return nil
    end
    at = at + 1
  end
  return options
end

local function set(argv, namespace, hash, value, options)
  local key = argv[2]
  if options and not options.readsOld and call('EXISTS', key) == 0 then
    keys.putString(key, namespace, hash, value, options.expiresAt)
    return OK
  end
  if not options or options.GET and isBitmap(keys.locate(key, namespace, hash)) then return rewrite(argv, namespace, hash) end
  local form, old, expiresAt = keys.locate(key, namespace, hash)
  if form == 'plain' or form == 'head' then return keys.runPlain(argv, namespace, hash, form, old) end
  local allowed = not (options.NX and old or options.XX and not old)
  if allowed then keys.putString(key, namespace, hash, value, options.KEEPTTL and expiresAt or options.expiresAt, old) end
  if options.GET then return old or false end
  return allowed and OK
end

function strings.SET(argv, namespace, hash)
  return set(argv, namespace, hash, argv[3], optionsOf(argv))
end

local function setWithExpiry(unit)
  return function(argv, namespace, hash)
    local expiresAt = expiryOf(unit, argv[3])
    return set(argv, namespace, hash, argv[4], expiresAt and { expiresAt = expiresAt })
  end
end

strings.SETEX, strings.PSETEX = setWithExpiry('EX'), setWithExpiry('PX')

function strings.SETNX(argv, namespace, hash)
  if keys.locate(argv[2], namespace, hash) ~= 'none' then return 0 end
  keys.putString(argv[2], namespace, hash, argv[3])
  return 1
end

-- Sets each key to the word after it, and appends OK for each.
function strings.setEach(argv, namespace, hashes, replies)
  local named, before, pins, watches = {}, #replies, context.pins, context.watches
  for index = 2, #argv, 2 do named[index / 2] = argv[index] end
  -- The command may name a key again after making it plain, so this can turn false.
  local nonePlain = context.callWith('EXISTS', argv[2], named) == 0
  local store = namespace and namespace.packing and stores.ofStrings(namespace, names.placeOf(argv[2]))
  local put = store and many.writer(store)
  for number = 1, #named do
    local key, value, hash = named[number], argv[2 * number + 1], hashes[number]
    if not nonePlain and call('EXISTS', key) == 1 then
      local form, found = keys.locate(key, hash and namespace or namespaces.of(key))
      call('SET', key, value)
      if form == 'head' then collections.reclaim(found) end
    elseif not (put and hash) or pins[key] or watches[key] then
      nonePlain = keys.putString(key, hash and namespace or namespaces.of(key), hash, value) and nonePlain
    elseif not put(store, sub(key, namespace.fieldAt), hash, value) then
      keys.setPlain(key, value)
      nonePlain = false
    end
    replies[before + number] = OK
  end
end

function strings.MSET(argv, namespace, hashes)
  if #argv % 2 == 0 then return redis.pcall(argv[1], argv[2], '', argv[2]) end
  strings.setEach(argv, namespace, hashes or NONE, {})
  return OK
end

function strings.MSETNX(argv, namespace, hashes)
  for index = 2, #argv % 2 == 1 and #argv or 0, 2 do
    if keys.locate(argv[index], namespaces.of(argv[index]), hashes and hashes[index / 2]) ~= 'none' then return 0 end
  end
  local reply = strings.MSET(argv, namespace, hashes)
  return reply == OK and 1 or reply
end

-- A result past 2^53 goes back as text, which the proxy turns into an integer reply.
local function counter(sign)
  return function(argv, namespace, hash)
    local key, step = argv[2], integer(argv[3] or '1')
    local form, found, expiresAt = keys.locate(key, namespace, hash)
    local old = form == 'none' and 0 or form == 'packed' and integer(found)
    -- While keys stay plain, Redis must raise the counter's own event.
    if not context.plainOnly and old and step and math.abs(old) < SAFE and math.abs(step) < SAFE then
      keys.putString(key, namespace, hash, context.decimal(old + sign * step), expiresAt, found)
      return old + sign * step
    end
    local reply = form == 'plain' and native(argv) or rewrite(argv, namespace, hash)
    if type(reply) ~= 'number' or math.abs(reply) < SAFE or context.inScript then return reply end
    return call('GET', key) or keys.getPacked(key, namespace, hash) or reply
  end
end

strings.INCR, strings.INCRBY, strings.DECR, strings.DECRBY = counter(1), counter(1), counter(-1), counter(-1)

return strings
