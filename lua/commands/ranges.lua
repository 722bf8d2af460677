-- Commands on a range of a string's bytes or bits.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local collections = require('storage.collections')
local errors = require('common.errors')
local events = require('storage.events')
local keys = require('storage.keys')
local names = require('storage.names')
local numbers = require('common.numbers')
local upstream = require('upstream')
local views = require('commands.views')

local native, integer, floor = calls.native, numbers.integer, math.floor
local ranges = {}

-- A search mostly ends in its first pages.
local RUNS_AT_ONCE = 64
local TOO_LONG = { err = 'ERR string exceeds maximum allowed size (proto-max-bulk-len)' }

-- A read, which Redis runs itself unless the string is in pages.
local function reading(run)
  return function(argv, namespace)
    local view = views.ofPacked(keys.locateUnpacked(argv[2], namespace))
    if view then return run(argv, view) end
    return native(argv)
  end
end

local function bitAt(byte, offset)
  return floor(byte / 2 ^ (7 - offset % 8)) % 2
end

-- Redis's rule for indexes that may count from the end.
local function clamp(first, last, length)
  if first < 0 then first = math.max(length + first, 0) end
  if last < 0 then last = math.max(length + last, 0) end
  return first, math.min(last, length - 1)
end

ranges.STRLEN = reading(function(_, view) return view.length end)

ranges.GETRANGE = reading(function(argv, view)
  local first, last = integer(argv[3]), integer(argv[4])
  if not first or not last then return errors.NOT_INTEGER end
  if last < 0 and first < 0 and first > last then return '' end
  first, last = clamp(first, last, view.length)
  return first > last and '' or view.read(first, last)
end)
ranges.SUBSTR = ranges.GETRANGE

ranges.GETBIT = reading(function(argv, view)
  local offset = bitmaps.bitOffset(argv[3])
  if not offset then return native(argv) end
  return bitAt(string.byte(view.read(floor(offset / 8), floor(offset / 8))), offset)
end)

-- The bits that `first last [BYTE|BIT]` stand for, or nil if the unit is neither.
local function bitRange(view, first, last, unit)
  unit = string.upper(unit or 'BYTE')
  if unit == 'BIT' then return clamp(first, last, view.length * 8) end
  if unit ~= 'BYTE' then return nil end
  first, last = clamp(first, last, view.length)
  return first * 8, last * 8 + 7
end

-- Calls visit(run, first, last) with the bits of each run that are in range, counted from the run's start.
local function eachRun(view, first, last, visit)
  while first <= last do
    local runs = view.runs(floor(first / 8), floor(last / 8), RUNS_AT_ONCE)
    for _, run in ipairs(runs) do
      local start = run.start * 8
      if visit(run, math.max(first, start) - start, math.min(last, run.finish * 8 + 7) - start) then return end
    end
    if #runs < RUNS_AT_ONCE then return end
    first = runs[#runs].finish * 8 + 8
  end
end

ranges.BITCOUNT = reading(function(argv, view)
  if #argv > 5 or #argv == 3 and not upstream.settings.openBitRanges then return errors.SYNTAX end
  local from, to = integer(argv[3] or '0'), integer(argv[4] or '-1')
  if not from or not to then return errors.NOT_INTEGER end
  local first, last = bitRange(view, from, to, argv[5])
  local reversed = from < 0 and to < 0 and from > to
  -- Versions differ in whether a reversed range hides a bad unit, as a missing key does.
  if not first then
    return reversed and native({ 'BITCOUNT', names.scratch(names.placeOf(argv[2])), 0, 0, argv[5] }) or errors.SYNTAX
  end
  local count = 0
  eachRun(view, first, reversed and -1 or last, function(run, low, high)
    count = count + redis.call('BITCOUNT', run.key, numbers.decimal(low), numbers.decimal(high), 'BIT')
  end)
  return count
end)

ranges.BITPOS = reading(function(argv, view)
  local wanted = integer(argv[3])
  if wanted ~= 0 and wanted ~= 1 then return native(argv) end
  if #argv > 6 then return errors.SYNTAX end
  local from, to = integer(argv[4] or '0'), integer(argv[5] or '-1')
  if not from then return errors.NOT_INTEGER end
  local first, last = bitRange(view, from, to or 0, argv[6])
  if not first then return errors.SYNTAX end
  if not to then return errors.NOT_INTEGER end
  if first > last then return -1 end
  local found, searched = nil, first
  eachRun(view, first, last, function(run, low, high)
    if wanted == 0 and run.start * 8 > searched then return true end
    local at = redis.call('BITPOS', run.key, wanted, numbers.decimal(low), numbers.decimal(high), 'BIT')
    found, searched = at >= 0 and run.start * 8 + at or nil, run.start * 8 + high + 1
    return found
  end)
  -- With no end given, the string counts as followed by zeros.
  return found or wanted == 0 and (searched <= last or not argv[5]) and searched or -1
end)

-- A write at a byte offset. `run` does it on a bitmap; otherwise, or if the offset is nil, Redis does.
local function write(argv, namespace, offsetOf, run)
  local form, found = keys.locateUnpacked(argv[2], namespace)
  local offset = offsetOf(form == 'head' and found.state.length)
  local view = offset and views.ofBitmapFor(argv[2], namespace, offset, form, found)
  if not view then return native(argv) end
  local reply, isUnchanged = run(view, offset)
  if isUnchanged then return reply end
  collections.written(view.store)
  events.raise(argv[2], string.lower(argv[1]), '$')
  return reply
end

function ranges.SETBIT(argv, namespace)
  local offset = (argv[4] == '0' or argv[4] == '1') and bitmaps.bitOffset(argv[3])
  return write(argv, namespace, function() return offset and floor(offset / 8) end, function(view, at)
    local byte = string.byte(view.read(at, at))
    local old = bitAt(byte, offset)
    if old == tonumber(argv[4]) and at < view.length then return old, true end
    view.write(at, string.char(byte + (argv[4] - old) * 2 ^ (7 - offset % 8)))
    return old
  end)
end

local function writeBytes(bytes)
  return function(view, offset)
    if #bytes == 0 then return view.length, true end
    if offset + #bytes > upstream.settings.bulk then return TOO_LONG, true end
    view.write(offset, bytes)
    return view.store.state.length
  end
end

function ranges.SETRANGE(argv, namespace)
  local offset, bytes = integer(argv[3]), argv[4]
  return write(argv, namespace, function(length)
    return offset and offset >= 0 and (length or #bytes > 0 and offset + #bytes <= upstream.settings.bulk) and offset
  end, writeBytes(bytes))
end

function ranges.APPEND(argv, namespace)
  return write(argv, namespace, function(length) return length end, writeBytes(argv[3]))
end

return ranges
