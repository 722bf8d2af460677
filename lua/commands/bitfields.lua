-- BITFIELD. Redis does the arithmetic on a copy of the bytes concerned. Fields are read here, as
-- text, since Lua's numbers cannot hold 64 bits; the proxy turns the text into integer replies.
local bitmaps = require('storage.bitmaps')
local calls = require('common.calls')
local collections = require('storage.collections')
local context = require('context')
local drafts = require('storage.drafts')
local errors = require('common.errors')
local events = require('storage.events')
local keys = require('storage.keys')
local names = require('storage.names')
local numbers = require('common.numbers')
local views = require('commands.views')

local call, floor, upper = redis.call, math.floor, string.upper
local bitfields = {}

local OVERFLOWS = { WRAP = true, SAT = true, FAIL = true }

local function fieldAt(argv, at)
  local sign, width = string.match(argv[at + 1] or '', '^([iu])([1-9]%d?)$')
  local multiplied, digits = string.match(argv[at + 2] or '', '^(#?)(.*)$')
  local offset = numbers.integer(digits)
  width = tonumber(width or 65)
  if not offset or width > (sign == 'i' and 64 or 63) then return nil end
  if multiplied == '#' then offset = offset * width end
  if not bitmaps.isOffset(offset) then return nil end
  return { type = argv[at + 1], signed = sign == 'i', width = width, skip = offset % 8,
    first = floor(offset / 8), last = floor((offset + width - 1) / 8) }
end

-- The fields, and the last byte written, or nil if Redis will reject the command.
local function parse(argv)
  local fields, overflow, lastWritten, at = {}, 'WRAP', -1, 3
  while argv[at] do
    local verb = upper(argv[at])
    if verb == 'OVERFLOW' then
      overflow, at = upper(argv[at + 1] or ''), at + 2
      if not OVERFLOWS[overflow] then return nil end
    else
      local field = fieldAt(argv, at)
      if not field then return nil end
      if verb ~= 'GET' then
        if verb ~= 'SET' and verb ~= 'INCRBY' or argv[1] == 'BITFIELD_RO' or not numbers.integer(argv[at + 3]) then return nil end
        field.verb, field.amount, field.overflow = verb, argv[at + 3], overflow
        lastWritten, at = math.max(lastWritten, field.last), at + 1
      end
      fields[#fields + 1], at = field, at + 3
    end
  end
  return fields, lastWritten
end

local function valueOf(field, bytes)
  local function bitAt(at) return floor(string.byte(bytes, floor(at / 8) + 1) / 2 ^ (7 - at % 8)) % 2 end
  local negative = field.signed and bitAt(field.skip) or 0
  local high, low = 0, 0
  for at = field.skip, field.skip + field.width - 1 do
    low = low * 2 + (bitAt(at) + negative) % 2
    high, low = high * 2 + floor(low / 1e10), low % 1e10
  end
  high, low = high + floor((low + negative) / 1e10), (low + negative) % 1e10
  local text = (negative == 1 and '-' or '') .. (high > 0 and string.format('%d%010d', high, low) or numbers.decimal(low))
  return context.answersScript and tonumber(text) or text
end

-- Returns what Redis answers for a write to these bytes, and the bytes after it.
local function compute(draft, field, bytes)
  call('SET', draft, bytes)
  local done = call('BITFIELD', draft, 'OVERFLOW', field.overflow, field.verb, field.type, field.skip, field.amount)[1]
  return { done, call('GET', draft) }
end

local function apply(view, field, place)
  local before = view.read(field.first, field.last)
  if not field.verb then return valueOf(field, before) end
  local done, after = unpack(drafts.use(place, compute, field, before))
  view.write(field.first, after)
  field.isDone, field.isChanged = done, after ~= before
  return done and valueOf(field, field.verb == 'SET' and before or after)
end

local function applyAll(view, fields, key)
  local replies, place = {}, names.placeOf(key)
  for index, field in ipairs(fields) do replies[index] = apply(view, field, place) end
  return replies
end

function bitfields.BITFIELD(argv, namespace)
  local key = argv[2]
  local fields, lastWritten = parse(argv)
  local form, found = keys.locateUnpacked(key, namespace)
  local isString = form == 'none' or keys.typeOf(form, found) == 'string'
  -- Redis judges the words before the key, so it changes nothing here.
  if not fields or not isString then return calls.native(argv) end
  if lastWritten < 0 then return applyAll(views.ofPacked(form, found) or views.draftOf(key), fields, key) end
  local view = views.ofBitmapFor(key, namespace, lastWritten, form, found)
  if view then
    local grows, changed = lastWritten >= view.length, false
    local replies = applyAll(view, fields, key)
    -- A write that overflows and fails trips no watch, even if the string grew for it.
    for _, field in ipairs(fields) do changed = changed or field.isChanged or grows and field.isDone end
    if changed then collections.written(view.store) end
    if changed then events.raise(key, 'setbit', '$') end
    return replies
  end
  local narrow = true
  for _, field in ipairs(fields) do narrow = narrow and field.width <= 52 end
  if narrow or context.answersScript then return calls.native(argv) end
  local replies = applyAll(views.draftOf(key), fields, key)
  local reply = calls.native(argv)
  return errors.isError(reply) and reply or replies
end

bitfields.BITFIELD_RO = bitfields.BITFIELD

return bitfields
