-- ZADD and ZINCRBY.
local calls = require('common.calls')
local errors = require('common.errors')
local lists = require('common.lists')
local names = require('storage.names')
local parts = require('commands.parts')
local scores = require('storage.scores')
local segmented = require('commands.segmented')
local words = require('commands.zsets.words')

local format = string.format

local FLAGS = lists.setOf({ 'NX', 'XX', 'GT', 'LT', 'CH', 'INCR' })
local INCREMENT = { INCR = true }
local NOT_A_NUMBER = { err = 'ERR resulting score is not a number (NaN)' }

-- The flags of a command, and the index of its first score.
local function flagsOf(argv)
  local flags, at = argv[1] == 'ZINCRBY' and INCREMENT or lists.NONE, 3
  while argv[at] and not words.isUsualScore(argv[at]) and FLAGS[words.option(argv[at])] do
    if at == 3 then flags = { INCR = flags.INCR } end
    flags[words.option(argv[at])], at = true, at + 1
  end
  return flags, at
end

-- Raises Redis's error for a command that it would reject.
local function check(argv, flags, first)
  local count = #argv - first + 1
  local isMalformed = count == 0 or count % 2 == 1 or flags.INCR and count > 2
    or flags.NX and (flags.XX or flags.GT or flags.LT) or flags.GT and flags.LT
  if isMalformed then
    -- Redis finds these faults before it looks at the key, and as well in the first few members as in all.
    local last = count > 4 and first + 3 + count % 2 or #argv
    error(redis.pcall(unpack(argv, 1, last)))
  end
  for at = first, #argv, 2 do
    if not words.isUsualScore(argv[at]) then
      -- This comes second, so that a word such as NX is not taken for a flag.
      redis.call('ZADD', names.scratch(names.placeOf(argv[2])), 'XX', '0', '', argv[at], '')
    end
  end
end

-- Whether every server prints this score as a plain integer.
local function isWhole(score)
  return score % 1 == 0 and score < 2 ^ 53 and score > -2 ^ 53 and (score ~= 0 or 1 / score > 0)
end

local function textOf(score)
  return format(isWhole(score) and '%d' or '%.17g', score)
end

-- Returns 'added', 'updated' or 'kept', and the score that Redis would answer with. Returns nil if the flags rule it out.
local function put(store, flags, member, score)
  local oldText, id, bucket, offset = scores.find(store, member)
  if not oldText then
    if flags.XX then return nil end
    scores.add(store, member, score, textOf(score))
    return 'added', score
  end
  if flags.NX then return nil end
  local old = tonumber(oldText)
  if flags.INCR then score = score + old end
  if score ~= score then error(NOT_A_NUMBER) end
  if flags.LT and score >= old or flags.GT and score <= old then return nil end
  if score == old then return 'kept', score end
  scores.change(store, member, score, textOf(score), oldText, id, bucket, offset)
  return 'updated', score
end

local function increment(store, flags, member, by)
  local outcome, score = put(store, flags, member, by)
  if not outcome then return false end
  -- The stored score is no guide to a zero: adding 0 to -0 gives 0, and changes nothing.
  local text = (score == 0 or isWhole(score)) and textOf(score) or scores.find(store, member)
  if outcome ~= 'kept' then segmented.written(store, 'zincr') end
  return text
end

local function addToSegments(store, argv)
  local flags, first = flagsOf(argv)
  check(argv, flags, first)
  if flags.INCR then return increment(store, flags, argv[first + 1], words.score(argv[first])) end
  local added, changed = 0, 0
  for at = first, #argv, 2 do
    local outcome = put(store, flags, argv[at + 1], words.score(argv[at]))
    if outcome == 'added' then added = added + 1 end
    if outcome and outcome ~= 'kept' then changed = changed + 1 end
  end
  if changed > 0 then segmented.written(store, 'zadd') end
  return flags.CH and changed or added
end

-- For a key that has no segments. A command with more words than Lua can pass on is run in parts.
local function addToPlain(argv)
  if #argv <= calls.PART then return calls.native(argv) end
  local flags, first = flagsOf(argv)
  check(argv, flags, first)
  -- Only with CH does a part's reply show whether it has changed a score, and so raised the event.
  local before = redis.call('ZCARD', argv[2])
  table.insert(argv, 3, 'CH')
  local changed = parts.write(argv, first + 1)
  return (flags.CH or errors.isError(changed)) and changed or redis.call('ZCARD', argv[2]) - before
end

return segmented.command('zset', true, addToSegments, addToPlain)
