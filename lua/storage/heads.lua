-- The key of a big hash, set or bitmap is a head: an empty stream whose one consumer group names its store.
-- No blocked command takes anything from a stream, and a hash, set or string command on one gets an error.
-- In format 1 a head was a list with that name as its one element. Such a head is replaced when it is found.
local context = require('context')
local drafts = require('storage.drafts')
local events = require('storage.events')
local expiries = require('storage.expiries')
local lists = require('common.lists')
local moves = require('storage.moves')
local names = require('storage.names')
local numbers = require('common.numbers')
local stores = require('storage.stores')

local call = redis.call
local heads = {}

-- What expiries.of gives for a key that does not exist.
local NO_KEY = '-2'
local POINTER = '^' .. names.PREFIX .. '(' .. string.rep('%x', 10) .. ')$'

-- By key, the generation that its head last named. Listing a stream's groups takes four times as long as confirming one.
local lastNamed, lastNamedCount = {}, 0
local MAX_REMEMBERED, LONGEST_REMEMBERED = 512, 256

local function readGeneration(key, kind)
  local pointer = kind == 'list' and call('LINDEX', key, 0)
  for _, group in ipairs(kind == 'stream' and call('XINFO', 'GROUPS', key) or lists.NONE) do
    if names.isPhysical(group[2]) then pointer = group[2] end
  end
  return pointer and #pointer == 14 and string.match(pointer, POINTER) or nil
end

-- The generation that a key of this physical type names, if it looks like a head.
function heads.generationOf(key, kind)
  if kind ~= 'stream' or #key > LONGEST_REMEMBERED then return readGeneration(key, kind) end
  local last = lastNamed[key]
  if last and not redis.pcall('XINFO', 'CONSUMERS', key, names.PREFIX .. last).err then return last end
  local generation = readGeneration(key, kind)
  if lastNamedCount == MAX_REMEMBERED then lastNamed, lastNamedCount = {}, 0 end
  -- The same name may stand for several keys, in different databases or in turn. Then no guess is worth an error.
  if last == nil and generation then lastNamed[key], lastNamedCount = generation, lastNamedCount + 1 end
  if last then lastNamed[key] = false end
  return generation
end

-- Whether a key that names a store holds nothing else.
function heads.isBare(key)
  if call('TYPE', key).ok == 'list' then return call('LLEN', key) == 1 end
  return call('XLEN', key) == 0
end

-- The store whose head is this key, or nil for a client's own key. If the key names a store that has no manifest, the
-- second result is its generation. A client's command asks storage.wholeness instead.
function heads.storeOf(key, kind)
  local generation = heads.generationOf(key, kind)
  local store = generation and stores.ofGeneration(generation, names.placeOf(key))
  if not store then return nil, generation end
  if store.state.owner ~= key or store.state.discarded then return nil end
  context.heads[key], store.hasListHead = store, kind == 'list'
  return store
end

-- What to note of a reply to PEXPIRETIME.
local function noteOf(expiresAt)
  return expiresAt > 0 and math.min(expiresAt, numbers.INEXACT) or nil
end

-- The head's expiry, as the state notes it in `expiresAt`. By that note storage.garbage knows that an absent head has expired.
function heads.expiryOf(store)
  return noteOf(call('PEXPIRETIME', store.state.owner))
end

local function writeHead(draft, store, expiresAt)
  call('XGROUP', 'CREATE', draft, names.PREFIX .. store.state.generation, '$', 'MKSTREAM')
  expiries.set(draft, expiresAt)
end

-- A plain key is too large to copy, so it is renamed. Its head is ready by then, and the way back is the same command.
local UNDER_HEAD = {
  write = function(store, expiresAt, draft) writeHead(draft, store, expiresAt) end,
  point = function(isNew, store, expiresAt)
    store.state.expiresAt = isNew and noteOf(tonumber(expiresAt)) or nil
  end,
  remove = function(store, expiresAt, draft)
    if expiresAt ~= NO_KEY then
      call('RENAME', store.state.owner, store.remainder)
      call('PERSIST', store.remainder)
    end
    drafts.publish(draft, store.state.owner)
    context.heads[store.state.owner], store.hasListHead = store, false
  end,
  undo = function(store, expiresAt)
    if call('EXISTS', store.remainder) == 0 then return end
    call('RENAME', store.remainder, store.state.owner)
    expiries.set(store.state.owner, expiresAt)
  end,
}

-- Gives a new store its head. What the key held, if anything, becomes the remainder.
function heads.create(store)
  local expiresAt = expiries.of(store.state.owner)
  drafts.use(store.place, function(draft) moves.run(UNDER_HEAD, store, expiresAt, draft) end)
end

local OVER_HEAD = {
  write = function(store) expiries.set(store.remainder, expiries.of(store.state.owner)) end,
  remove = function(store) drafts.publish(store.remainder, store.state.owner) end,
  undo = function(store) call('PERSIST', store.remainder) end,
}

-- Makes a big key plain again, once its remainder has all of it.
function heads.replaceWithRemainder(store)
  moves.run(OVER_HEAD, store)
  context.heads[store.state.owner] = nil
end

-- Runs a client's RENAME or RENAMENX of a head. The store follows it, and `namespace` is that of the new name.
function heads.rename(store, argv, namespace)
  local source, destination = argv[2], argv[3]
  local _, reply = moves.run({
    write = function() stores.register(namespace) end,
    point = function(isNew) store.state.owner = isNew and destination or source end,
    remove = function() return call(unpack(argv)) end,
  }, store)
  context.heads[source] = nil
  return reply
end

-- Turns a head of format 1 into a stream.
function heads.upgrade(store)
  local key = store.state.owner
  store.state.expiresAt = heads.expiryOf(store)
  events.muted(key, function()
    drafts.replace(key, store.place, writeHead, store, expiries.of(key))
    store.hasListHead = false
  end)
end

-- Makes Redis see the key as changed, for WATCH and for client tracking.
function heads.touch(store)
  local key = store.state.owner
  if store.hasListHead then return heads.upgrade(store) end
  events.muted(key, function() call('XADD', key, 'MAXLEN', 0, '*', '', '') end, 'w')
end

return heads
