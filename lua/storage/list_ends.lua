-- Pushing to and popping from the ends of a list that has segments.
local calls = require('common.calls')
local cutting = require('storage.cutting')
local directory = require('storage.directory')
local numbers = require('common.numbers')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')
local trimming = require('storage.trimming')

local call = redis.call
local ends = {}

local function segmentAt(store, isLeft)
  return (directory.at(store, isLeft and 0 or store.state.count - 1))
end

local function copy(words, first, last, isReversed)
  local items = {}
  for at = first, last do items[isReversed and last + 1 - at or at + 1 - first] = words[at] end
  return items
end

-- Pushes the words from `first` on, one after another.
function ends.push(store, isLeft, words, first)
  local capacity = store.state.capacity
  while first <= #words do
    local segment = segmentAt(store, isLeft)
    local room = segment.id == segmentKeys.REMAINDER and calls.PART or capacity - segment.count
    local last = math.min(first + (room > 0 and room or capacity) - 1, #words)
    if room > 0 then
      call(isLeft and 'LPUSH' or 'RPUSH', segments.thaw(store, segment), unpack(words, first, last))
      segments.count(store, segment, last - first + 1)
    else
      cutting.extend(store, isLeft and -1 or 1, copy(words, first, last, isLeft))
    end
    first = last + 1
  end
end

-- The element that a pop would take. Its segment is made plain, as that is about to happen.
function ends.peek(store, isLeft)
  return call('LINDEX', segments.thaw(store, segmentAt(store, isLeft)), isLeft and '0' or '-1')
end

-- Returns up to `count` elements, in the order in which they were popped.
function ends.pop(store, isLeft, count)
  local size, segment = store.state.count, segmentAt(store, isLeft)
  count = math.min(count, size)
  if count == 0 then return {} end
  if count <= segment.count then
    local popped = call(isLeft and 'LPOP' or 'RPOP', segments.thaw(store, segment), numbers.decimal(count))
    segments.count(store, segment, -count)
    return popped
  end
  local first = isLeft and 0 or size - count
  local items = segments.range(store, first, first + count - 1)
  trimming.remove(store, first, first + count - 1)
  return isLeft and items or copy(items, 1, count, true)
end

return ends
