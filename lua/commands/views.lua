-- A string as bytes at offsets, whatever its form: { length, read(first, last), runs(first, last, most) }.
-- A run is { key, start, finish }; all else is zero.
local bitmaps = require('storage.bitmaps')
local collections = require('storage.collections')
local events = require('storage.events')
local keys = require('storage.keys')
local listeners = require('listeners')
local numbers = require('common.numbers')

local call, decimal = redis.call, numbers.decimal
local views = {}

-- A write that skips this far, and at least doubles the string, turns it into pages.
local LEAST_GAP = bitmaps.MIN_BYTES

local function ofBitmap(store)
  store.view = store.view or {
    read = function(first, last) return bitmaps.read(store, first, last) end,
    runs = function(first, last, most) return bitmaps.runs(store, first, last, most) end,
    write = function(offset, bytes) bitmaps.write(store, offset, bytes) end,
    store = store,
  }
  store.view.length = store.state.length
  return store.view
end

-- The view of a bitmap, given what keys.locate returned. Nil for other forms.
function views.ofPacked(form, found)
  return form == 'head' and found.state.kind == 'bitmap' and ofBitmap(found) or nil
end

-- A draft of a plain string: reads see the view's writes, and Redis does not.
function views.draftOf(key)
  local written = {}
  return {
    read = function(first, last)
      local stored, bytes = call('GETRANGE', key, decimal(first), decimal(last)), {}
      for at = 1, last - first + 1 do bytes[at] = written[first + at - 1] or string.byte(stored, at) or 0 end
      return string.char(unpack(bytes))
    end,
    write = function(offset, bytes)
      for at = 1, #bytes do written[offset + at - 1] = string.byte(bytes, at) end
    end,
  }
end

-- The view of a key that does not exist. Its first write makes the head, so that one which fails leaves no empty key.
local function ofNewBitmap(key, namespace)
  local view = { length = 0 }
  function view.read(first, last)
    return view.store and bitmaps.read(view.store, first, last) or string.rep('\0', last - first + 1)
  end
  function view.write(offset, bytes)
    local function write(store) bitmaps.write(store, offset, bytes) end
    if view.store then write(view.store) else view.store = collections.create(key, 'bitmap', namespace, write) end
  end
  return view
end

-- The view of a bitmap for a write at `offset`: the key's own, or a new one if the write leaves a wide gap.
function views.ofBitmapFor(key, namespace, offset, form, found)
  if form == 'head' and not events.needPlainKeys() then return views.ofPacked(form, found) end
  if views.ofPacked(form, found) then keys.unpack(key) end
  -- Only Redis can tell that a key is `new`.
  if events.needPlainKeys() or listeners.events and form == 'none' then return nil end
  if offset < LEAST_GAP or form == 'plain' and found ~= 'string' then return nil end
  local length = call('STRLEN', key)
  if offset - length < math.max(LEAST_GAP, length) or not collections.mayPack(namespace, key) then return nil end
  if form == 'none' then return ofNewBitmap(key, namespace) end
  local store = collections.create(key, 'bitmap', namespace)
  bitmaps.absorb(store, 256)
  return ofBitmap(store)
end

return views
