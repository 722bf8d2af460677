-- What the commands of big lists and big sorted sets share.
local calls = require('common.calls')
local collections = require('storage.collections')
local context = require('context')
local errors = require('common.errors')
local events = require('storage.events')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')

local segmented = {}

local EVENT_CLASSES = { list = 'l', zset = 'z' }

-- Returns the type that a client sees, and the key's store if it has segments of this kind. Otherwise the key is plain,
-- absent or a head of another type.
function segmented.locate(key, kind, isWrite, namespace)
  local form, found = keys.locateUnpacked(key, namespace or namespaces.of(key))
  if form ~= 'head' or found.state.kind ~= kind then return keys.typeOf(form, found), nil, form == 'head' and found end
  if not isWrite or not events.needPlainKeys() then return kind, found end
  keys.unpack(key)
  return kind
end

-- An option in upper case. Redis compares them as C does, up to a zero byte.
function segmented.option(word)
  return string.upper(string.match(word, '^%Z*'))
end

-- Lets Redis run the command with another name in the place of its keys, which are the words `first` to `last`.
local function runOn(standIn, argv, first, last)
  local words = { unpack(argv, 1, math.min(#argv, calls.PART)) }
  for at = first, math.min(last, #words) do words[at] = standIn end
  return redis.pcall(unpack(words))
end

-- Redis's error for the command's words, or nil. It is run on missing keys.
function segmented.faultIn(argv, first, last)
  local reply = runOn(names.scratch(names.placeOf(argv[first] or '')), argv, first, last)
  return errors.isError(reply) and reply or nil
end

-- The same for a command that may block. Redis 7.0 lets no script run one, so the proxy has checked its timeout.
function segmented.faultInBlocking(argv, first, last)
  return context.answersScript and segmented.faultIn(argv, first, last) or nil
end

-- Makes LMPOP or ZMPOP, and its blocking form. pop(argv, first, last, side, count) gives the reply from the first that
-- exists of the keys, which are the words `first` to `last`. `side` is in upper case, and `count` is text.
function segmented.multiPops(name, pop)
  local function popNow(argv)
    local keyCount = numbers.integer(argv[2])
    if not keyCount or keyCount < 1 or keyCount > #argv - 3 then return calls.native(argv) end
    local last = keyCount + 2
    return segmented.faultIn(argv, 3, last) or pop(argv, 3, last, segmented.option(argv[last + 1]), argv[last + 3] or '1')
  end
  local function popOrBlock(argv)
    local keyCount = math.max(math.min(numbers.integer(argv[3]) or 0, #argv - 4), 0)
    return segmented.faultInBlocking(argv, 4, keyCount + 3) or popNow({ name, unpack(argv, 3) })
  end
  return popNow, popOrBlock
end

-- A command with several members or matches can meet a damaged segment after it has changed others. Clients that watch
-- or track the key must hear of that too.
local function runWrite(run, store, argv)
  local churn = store.state.churn
  local succeeded, reply = pcall(run, store, argv)
  if succeeded then return reply end
  if store.state.churn ~= churn and context.heads[argv[2]] == store then errors.attempt(collections.written, store) end
  error(reply, 0)
end

-- Makes a command on one key of `run(store, argv)`, which serves a key that has segments. For the other forms Redis gives
-- the answer or the error, by way of `native` if there is one.
function segmented.command(kind, isWrite, run, native)
  return function(argv, namespace)
    local _, store, otherHead = segmented.locate(argv[2], kind, isWrite, namespace)
    if store and isWrite then return runWrite(run, store, argv) end
    if store then return run(store, argv) end
    -- A head of format 1 is a list. Any manifest is a hash, and gets the right error.
    if otherHead then return runOn(otherHead.key, argv, 2, 2) end
    return (native or calls.native)(argv)
  end
end

-- Call after a client's command has changed a key that has segments, with any event that is yet to be raised.
function segmented.written(store, event)
  local state = store.state
  if event then events.raise(state.owner, event, EVENT_CLASSES[state.kind]) end
  if state.count == 0 then events.raise(state.owner, 'del', 'g') end
  collections.written(store)
end

-- Makes a command like BLPOP. popFirst(argv, first, last, side, count) returns the first key that exists, and the items
-- that it has popped: an element, or a member and its score.
function segmented.blockingPop(popFirst, side)
  return function(argv)
    local fault = segmented.faultInBlocking(argv, 2, #argv - 1)
    if fault then return fault end
    local key, popped = popFirst(argv, 2, #argv - 1, side, '1')
    return key and { key, unpack(popped) } or false
  end
end

return segmented
