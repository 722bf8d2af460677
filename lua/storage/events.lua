-- Keyspace events and invalidations. Redis raises them for whatever the engine does to a key's name, and raises none
-- for a packed key. So the engine marks the false ones, which src/router/client/pushes.ts drops, and raises the rest.
local clock = require('common.clock')
local context = require('context')
local errors = require('common.errors')
local listeners = require('listeners')
local markByWriting = require('storage.marks')
local names = require('storage.names')
local pinned = require('storage.pinned')
local upstream = require('upstream')

local try, find = redis.pcall, string.find
local events = {}

-- Subscribers' links listen on these. They are named as keyspace channels, so that a miss can be a mark too.
local MARKS = '__keyspace@0__:' .. names.PREFIX
local MOVES = names.PREFIX .. 'moves'

-- `isInternal`: the running call has no client's command in it.
local isMuted, isInternal, origin = false, false, nil
-- Whether Redis has ever evicted a key. A no holds for one call.
local hasEvicted

-- A Cluster sends what is published to every node, so there a message says which node it is from.
local function publish(channel, text)
  if upstream.settings.clustered then
    origin = origin or names.PREFIX .. redis.call('CLUSTER', 'MYID')
    text = origin .. text
  end
  try('PUBLISH', channel, text)
end

local function mayBeTracked()
  return listeners.plainWrites and not listeners.isUntracked and not upstream.settings.clustered
end

local function mayPublishMarks()
  return redis.acl_check_cmd('PUBLISH', MARKS .. 'mute', '') and redis.acl_check_cmd('PUBLISH', MARKS .. 'unmute', '')
end

-- Whether this caller can keep the events of a move from subscribers.
function events.mayMute()
  return not upstream.settings.clustered or mayPublishMarks()
end

local function setMuted(wanted)
  if wanted == isMuted then return end
  local word = wanted and 'mute' or 'unmute'
  if upstream.settings.clustered or mayPublishMarks() then publish(MARKS .. word, '') else markByWriting(word) end
  isMuted = wanted
end

-- While a batch that may write runs: the tag of its client, if that tracks with BCAST and NOLOOP, and what each key that
-- it has come to was like before.
local mayWrite, writer, visited = false, nil, nil
-- A key that expires this soon may do so in the same turn of Redis's event loop.
local SOON_MS = 1000

-- Tells BCAST trackers why a key will be invalidated: `p` it was packed, `u` it was unpacked, `w` it may be written.
-- With a client's tag behind it: `v` that client may write it, `o` it has, and nobody else can without a mark.
-- After `p`, `u` and `o` a proxy may drop the key's next invalidation, so those need a write that has really been made.
function events.noteMove(key, letter)
  -- A script whose user cannot publish may write the key in this same turn, so the invalidation must not be dropped.
  if listeners.unmarkedUntil and clock.now() < listeners.unmarkedUntil then letter = 'w' end
  if writer and letter == 'w' then letter = 'v' .. writer end
  if mayBeTracked() then try('PUBLISH', MOVES, letter .. key) end
end

local function outlineOf(key)
  return redis.call('TYPE', key).ok .. redis.call('PEXPIRETIME', key)
end

-- Call with each key that a client's command comes to, as Redis may be left to change it.
function events.visit(key)
  if not mayWrite then return end
  events.noteMove(key, 'w')
  if writer then visited[key] = visited[key] or outlineOf(key) end
end

local function noteOwnWrites()
  local eviction = upstream.settings.eviction
  for key, before in pairs(visited) do
    local left = redis.call('PTTL', key)
    local mayGo = left ~= -2 and eviction == 'all' or left >= 0 and (left < SOON_MS or eviction == 'volatile')
    if not mayGo and not pinned.plain[key] and before ~= outlineOf(key) then events.noteMove(key, 'o' .. writer) end
  end
end

-- Call before keys change in a way of which Redis tells no tracker, as by SWAPDB. That must not pass for a write.
function events.disownWrites()
  writer, visited = nil, {}
end

-- Runs a batch that may write. `tag` is as for `writer`.
function events.writing(tag, run, ...)
  mayWrite, writer, visited = true, tag, tag and {}
  local result = errors.attempt(run, ...)
  if tag then events.probing(noteOwnWrites) end
  mayWrite, writer, visited = false, nil, nil
  return result
end

-- Runs commands on a key that are no client's doing. `letter` is for events.noteMove, and nil for a key that only
-- changes its form.
function events.muted(key, run, letter)
  if not listeners.plainWrites then return run() end
  if listeners.events then setMuted(true) end
  local failure = errors.attempt(run)
  -- Redis no longer tracks the key for the caller, and under NOLOOP has not told it. A read has it tracked again.
  if mayBeTracked() and not letter then try('EXISTS', key) end
  if writer and not failure then visited[key] = true end
  if not isInternal then setMuted(false) end
  events.noteMove(key, failure and 'w' or letter or isInternal and 'u' or 'w')
  if failure then error(failure) end
end

-- Whether a write needs a plain key for its event: without CONFIG only Redis knows which classes are on, and the
-- caller may have no right to publish.
function events.needPlainKeys()
  return listeners.events and not (upstream.settings.eventFlags and redis.acl_check_cmd('PUBLISH', MOVES, ''))
end

-- Raises an event as Redis would. `class` is its letter in notify-keyspace-events, and one that `A` covers.
function events.raise(key, event, class)
  local flags = upstream.settings.eventFlags or 'AKE'
  if not listeners.events or not (find(flags, 'A') or find(flags, class, 1, true)) then return end
  -- Lua is slow to print a number.
  local space = context.db == 0 and '@0__:' or '@' .. context.db .. '__:'
  if find(flags, 'K') then publish('__keyspace' .. space .. key, event) end
  if find(flags, 'E') then publish('__keyevent' .. space .. event, key) end
end

-- Has Redis tell tracking clients of a key that has no plain form, by creating and deleting it. A key that exists is left
-- as it is: they were told when it was written.
function events.invalidate(key, letter)
  events.muted(key, function()
    if redis.call('SET', key, '', 'NX') then redis.call('DEL', key) end
  end, letter)
end

-- Whether a key that is missing may have gone with a shard that Redis evicted, while a client still caches it.
function events.mayHideEvictions()
  if not mayBeTracked() or upstream.settings.eviction == 'none' then return false end
  if hasEvicted == nil then hasEvicted = not find(redis.call('INFO', 'stats'), '\nevicted_keys:0') end
  return hasEvicted
end

-- Tells subscribers and tracking clients of a packed key that has gone: 'expired', 'x' or 'evicted', 'e'.
-- No plain key may have its name.
function events.announce(key, event, class)
  if mayBeTracked() then events.invalidate(key, 'w') end
  events.raise(key, event, class)
end

function events.wantMisses()
  return listeners.events and find(upstream.settings.eventFlags or '', 'm')
end

-- A read-only call may not publish, but the miss of a key is an event as well.
local function markProbing(word)
  local slot = upstream.settings.firstSlot
  local key = (slot and names.placeOfSlot(slot) or names.PREFIX) .. word
  try('EXISTS', key)
  if context.db == 0 then return end
  try('SELECT', 0)
  try('EXISTS', key)
  try('SELECT', context.db)
end

-- Runs a function whose looks at missing keys are no client's. An error comes back as the result.
function events.probing(run, ...)
  if not events.wantMisses() then return errors.attempt(run, ...) end
  markProbing('mute')
  local result = errors.attempt(run, ...)
  markProbing('unmute')
  return result
end

-- The same, for a call with no client's command in it. All of its moves share one pair of marks.
function events.internal(run, ...)
  if not listeners.plainWrites then return run(...) end
  isInternal, hasEvicted = true, hasEvicted or nil
  local result = events.probing(run, ...)
  isInternal = false
  setMuted(false)
  return result
end

return events
