-- The reply to a read of a range of a big list or sorted set. A long range goes to the proxy with its coded segments as
-- they are stored, because the proxy decodes them many times faster. src/rewrite/segment-runs.ts reads such a reply:
--   count                                        The number of elements that the client gets.
--   { kind, isReversed, withScores }             The last two are 1 or 0.
--   { { id, bytes }, { id, bytes } }             The table in each slot, or nothing where no segment needs it.
--   run, ...                                     For each segment, the client's elements or the string that it is stored as.
local context = require('context')
local directory = require('storage.directory')
local manifests = require('storage.manifests')
local segments = require('storage.segments')

local runs = {}

-- A shorter range takes less time to decode than a table takes to send.
local MOST_SEGMENTS_DECODED = 2

-- The elements that a client gets of some entries' items.
local function arranged(store, items, isReversed, withScores)
  if store.state.kind == 'list' or withScores and not isReversed then return items end
  local elements, count = {}, 0
  for at = isReversed and #items - 1 or 1, isReversed and 1 or #items, isReversed and -2 or 2 do
    elements[count + 1], count = items[at], count + 1
    if withScores then elements[count + 1], count = items[at + 1], count + 1 end
  end
  return elements
end

-- The elements of the entries from one rank to another, both included. The two options are for a sorted set.
function runs.elements(store, first, last, isReversed, withScores)
  return first > last and {} or arranged(store, segments.range(store, first, last), isReversed, withScores)
end

-- The string that a segment is stored as, if the proxy can take it so. The table that it needs is added to `tables`.
local function storedForProxy(store, segment, tables, withScores)
  local stored = not segments.isPlain(store, segment.id) and redis.call('GET', segment.key)
  if not stored or withScores and segments.hasOtherScores(stored) then return nil end
  local slot = segments.slotOf(stored)
  local id = slot and store.state.tables[slot]
  if id and not tables[slot][1] then tables[slot] = { id, manifests.read(store, 'table' .. slot, id) } end
  return stored
end

-- As runs.elements, for a command's reply.
function runs.reply(store, first, last, isReversed, withScores)
  local state, size, tables = store.state, last - first + 1, { {}, {} }
  if size <= MOST_SEGMENTS_DECODED * state.capacity or context.answersScript then
    return runs.elements(store, first, last, isReversed, withScores)
  end
  local reply = { withScores and 2 * size or size, { state.kind, isReversed and 1 or 0, withScores and 1 or 0 }, tables }
  while first <= last do
    local segment, offset = directory.at(store, isReversed and last or first)
    local taken = math.min(isReversed and offset + 1 or segment.count - offset, last - first + 1)
    local start = isReversed and offset + 1 - taken or offset
    reply[#reply + 1] = taken == segment.count and storedForProxy(store, segment, tables, withScores)
      or arranged(store, segments.slice(store, segment, start, start + taken - 1), isReversed, withScores)
    if isReversed then last = last - taken else first = first + taken end
  end
  return reply
end

return runs
