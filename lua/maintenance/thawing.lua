-- A write to many entries of a big list or sorted set may reach as many coded segments, and Redis serves nobody else
-- while it decodes them. So src/router/routing/thawing.ts first has them made plain, in steps. No client can see that.
-- Each step answers with how many entries it has `done`, or with nothing if there is no more to do.
local directory = require('storage.directory')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local scores = require('storage.scores')
local segments = require('storage.segments')

local thawing = {}

local SEGMENTS_A_STEP = 6

local function storeOf(key, kind)
  if not names.isStable(names.placeOf(key)) then return nil end
  local form, store = keys.locate(key, namespaces.of(key))
  return form == 'head' and store.state.kind == kind and store or nil
end

-- Returns how many segments it has made plain.
local function thaw(store, segment)
  if not segment or segments.isPlain(store, segment.id) then return 0 end
  segments.thaw(store, segment)
  return 1
end

local function segmentFor(store, text, member)
  local score = text and tonumber(text)
  return score and score == score and directory.find(store, score, member)
end

-- { key, members, scores }: the segments that have these members, and those that would take them with these scores.
function thawing.members(request)
  local store, thawed = storeOf(request.key, 'zset'), 0
  if not store then return end
  for at, member in ipairs(request.members) do
    thawed = thawed + thaw(store, segmentFor(store, scores.find(store, member), member))
    thawed = thawed + thaw(store, segmentFor(store, request.scores[at], member))
    if thawed >= SEGMENTS_A_STEP then return { done = at } end
  end
  return { done = #request.members }
end

-- { key, kind, isLast, skipped, count }: the segments of the `count` entries at one end, less the outermost `skipped`.
function thawing.atEnd(request)
  local store, thawed, depth = storeOf(request.key, request.kind), 0, request.skipped
  while store and depth < math.min(request.count, store.state.count) do
    if thawed >= SEGMENTS_A_STEP then return { done = depth - request.skipped } end
    local segment, offset = directory.at(store, request.isLast and store.state.count - 1 - depth or depth)
    thawed, depth = thawed + thaw(store, segment), depth + (request.isLast and offset + 1 or segment.count - offset)
  end
end

return thawing
