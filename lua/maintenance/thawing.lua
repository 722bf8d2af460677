-- A write that names many members of a big sorted set may reach as many coded segments, and Redis serves nobody else
-- while it decodes them. So src/router/routing/thawing.ts first has them made plain, in steps. No client can see that.
local directory = require('storage.directory')
local keys = require('storage.keys')
local names = require('storage.names')
local namespaces = require('namespaces')
local scores = require('storage.scores')
local segments = require('storage.segments')

local thawing = {}

local SEGMENTS_A_STEP = 6

-- Returns how many segments it has made plain.
local function thawAt(store, score, member)
  local segment = score and score == score and directory.find(store, score, member)
  if not segment or segments.isPlain(store, segment.id) then return 0 end
  segments.thaw(store, segment)
  return 1
end

-- { key, members, scores }: makes plain the segments that have the first few members, and those that would take them
-- with these scores, if any are given. `done` is how many members that was, and is unset if the key has no segments.
function thawing.step(request)
  local key, thawed = request.key, 0
  if not names.isStable(names.placeOf(key)) then return end
  local form, store = keys.locate(key, namespaces.of(key))
  if form ~= 'head' or store.state.kind ~= 'zset' then return end
  for at, member in ipairs(request.members) do
    local old, new = tonumber(scores.find(store, member) or ''), tonumber(request.scores[at] or '')
    thawed = thawed + thawAt(store, old, member) + thawAt(store, new, member)
    if thawed >= SEGMENTS_A_STEP then return { done = at } end
  end
  return { done = #request.members }
end

return thawing
