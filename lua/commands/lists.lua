-- The commands of lists. Redis runs them on a list that has no segments.
local calls = require('common.calls')
local directory = require('storage.directory')
local drafts = require('storage.drafts')
local ends = require('storage.list_ends')
local errors = require('common.errors')
local numbers = require('common.numbers')
local parts = require('commands.parts')
local pops = require('commands.list_pops')
local runs = require('commands.segment_runs')
local searches = require('commands.list_searches')
local segmented = require('commands.segmented')
local segments = require('storage.segments')
local trimming = require('storage.trimming')

local call = redis.call

local lists = setmetatable({}, { __index = function(_, name) return pops[name] or searches[name] end })

local function isLeft(argv)
  return string.sub(argv[1], 1, 1) == 'L'
end

local function push(store, argv)
  ends.push(store, isLeft(argv), argv, 3)
  local length = store.state.count
  segmented.written(store, isLeft(argv) and 'lpush' or 'rpush')
  return length
end

lists.LPUSH = segmented.command('list', true, push, parts.write)
lists.RPUSH, lists.LPUSHX, lists.RPUSHX = lists.LPUSH, lists.LPUSH, lists.LPUSH

lists.LPOP = segmented.command('list', true, function(store, argv)
  local fault = argv[3] and segmented.faultIn(argv, 2, 2)
  if fault then return fault end
  local popped = ends.pop(store, isLeft(argv), tonumber(argv[3] or 1))
  if popped[1] then segmented.written(store, isLeft(argv) and 'lpop' or 'rpop') end
  return argv[3] and popped or popped[1]
end)
lists.RPOP = lists.LPOP

lists.LLEN = segmented.command('list', false, function(store) return store.state.count end)

-- The rank that a word stands for, which may be outside the list.
local function rankOf(store, word)
  local index = numbers.integer(word) or error(errors.NOT_INTEGER)
  return index < 0 and index + store.state.count or index
end

lists.LINDEX = segmented.command('list', false, function(store, argv)
  local segment, offset = directory.at(store, rankOf(store, argv[3]))
  return segment and segments.slice(store, segment, offset, offset)[1] or false
end)

local function wrapsIndex(draft)
  call('RPUSH', draft, '')
  return not errors.isError(redis.pcall('LSET', draft, '4294967296', ''))
end

-- Servers after Redis 7.0 keep only the low 32 bits of LSET's index. A later one may not, so a list of one is tried.
local function indexToSet(store, word)
  local index = numbers.integer(word)
  if not index or index >= -2 ^ 31 and index < 2 ^ 31 or not drafts.use(store.place, wrapsIndex) then return word end
  -- The number itself has lost those bits if it is past 2^53.
  local low = 0
  for digit in string.gmatch(word, '%d') do low = (low * 10 + tonumber(digit)) % 2 ^ 32 end
  return numbers.decimal(((index < 0 and -low or low) + 2 ^ 31) % 2 ^ 32 - 2 ^ 31)
end

lists.LSET = segmented.command('list', true, function(store, argv)
  local segment, offset = directory.at(store, rankOf(store, indexToSet(store, argv[3])))
  if not segment then return { err = 'ERR index out of range' } end
  call('LSET', segments.thaw(store, segment), numbers.decimal(offset), argv[4])
  segmented.written(store, 'lset')
  return calls.OK
end)

-- The first and last rank of a command's range. It is empty if the first is past the last.
local function rangeOf(store, argv)
  return math.max(rankOf(store, argv[3]), 0), math.min(rankOf(store, argv[4]), store.state.count - 1)
end

lists.LRANGE = segmented.command('list', false, function(store, argv) return runs.reply(store, rangeOf(store, argv)) end)

lists.LTRIM = segmented.command('list', true, function(store, argv)
  local first, last = rangeOf(store, argv)
  if first > last then first, last = 0, -1 end
  if first > 0 then trimming.prepare(store, 0, first - 1) end
  trimming.remove(store, last + 1, store.state.count - 1)
  trimming.remove(store, 0, first - 1)
  segmented.written(store, 'ltrim')
  return calls.OK
end)

return lists
