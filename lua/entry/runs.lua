-- Runs of one frequent command, which share the work of finding their store. A run is written as one long
-- command under the name in lower case: { 'incr', key, key, ... } or { 'hset', key, field, value, field, ... }.
local bitmaps = require('storage.bitmaps')
local collections = require('storage.collections')
local commands = require('commands.table')
local context = require('context')
local counters = require('commands.counters')
local errors = require('common.errors')
local generic = require('commands.generic')
local keys = require('storage.keys')
local listeners = require('listeners')
local many = require('storage.many')
local members = require('commands.members')
local names = require('storage.names')
local numbers = require('common.numbers')
local strings = require('commands.strings')

local call = redis.call

-- Makes a shortcut of `serve(store, run, hashes, replies)`. A plain key is left to Redis, with `native` if that
-- cannot make it grow.
local function onCollection(kind, native, serve)
  return function(run, namespace, hashes, replies)
    local form, found = keys.locateUnpacked(run[2], namespace)
    if form == 'head' and found.state.kind == kind then return serve(found, run, hashes, replies) end
    if not native or form ~= 'none' and found ~= kind then return end
    local count, values = #replies, call(native, unpack(run, 2))
    for number = 1, #values do replies[count + number] = values[number] end
  end
end

local function add(store, run, hashes, replies)
  local put, count, isSet, changed = many.writer(store), #replies, store.state.kind == 'set', false
  for number = 1, #hashes do
    local at = isSet and number + 2 or 2 * number + 1
    local added = members.put(store, run[at], hashes[number], isSet and '' or run[at + 1], put)
    replies[count + number], changed = added, changed or not isSet or added == 1
  end
  if changed then collections.written(store) end
end

local function read(store, run, hashes, replies)
  members.onRead(store)
  members.getEach(store, run, hashes, replies)
end

local function readBits(store, run, _, replies)
  local before = #replies - 2
  for at = 3, #run do
    local offset = bitmaps.bitOffset(run[at])
    if not offset then return end
    local key, within = bitmaps.placeOf(store, (offset - offset % 8) / 8)
    replies[before + at] = call('GETBIT', key, numbers.decimal(within * 8 + offset % 8))
  end
end

-- A shortcut appends replies for as many of the run's commands as it can, from the first on. Each command
-- has `stride` words of its own, and one that `repeats` takes its hash in a list. On a Cluster, a run on keys comes with
-- the slot of each, and has the shortcut `inSlots` or none.
local KINDS = {
  del = { stride = 1, repeats = true, shortcut = generic.deleteEach },
  unlink = { stride = 1, repeats = true, shortcut = generic.deleteEach },
  incr = { stride = 1, shortcut = counters.incrementEach },
  set = { stride = 2, shortcut = strings.setEach, inSlots = strings.setEachInSlot },
  hget = { stride = 1, onField = true, shortcut = onCollection('hash', 'HMGET', read) },
  sismember = { stride = 1, onField = true, shortcut = onCollection('set', 'SMISMEMBER', read) },
  getbit = { stride = 1, onField = true, shortcut = onCollection('bitmap', nil, readBits) },
  hset = { stride = 2, onField = true, repeats = true, shortcut = onCollection('hash', nil, add) },
  sadd = { stride = 1, onField = true, repeats = true, shortcut = onCollection('set', nil, add) },
}

local runs = { read = require('entry.reads') }

for name, kind in pairs(KINDS) do
  local command, stride = string.upper(name), kind.stride
  -- Appends a reply for each command of the run.
  runs[name] = function(run, namespace, hashes, replies, slots)
    local before, shortcut = #replies, not slots and hashes[2] and kind.shortcut or slots and kind.inSlots
    -- What a shortcut has left undone, after an error too, is done one command at a time.
    if shortcut and not listeners.events then pcall(shortcut, run, namespace, hashes, replies, slots) end
    for number = #replies - before + 1, #hashes do
      local at, hash = (number - 1) * stride + (kind.onField and 3 or 2), hashes[number]
      local value = stride == 2 and run[at + 1] or nil
      local argv = kind.onField and { command, run[2], run[at], value } or { command, run[at], value }
      hash = kind.repeats and { hash } or hash
      if slots then context.place = names.placeOfSlot(slots[number]) end
      replies[before + number] = slots and not names.isStable(context.place) and names.UNSTABLE
        or errors.attempt(commands.handlers[command], argv, namespace, hash) or false
    end
  end
end

return runs
