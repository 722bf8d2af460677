-- Moving a namespace's packed keys to better codings. Each request is a reference to a store of small keys.
local entries = require('storage.entries')
local keys = require('storage.keys')
local namespaces = require('namespaces')
local places = require('maintenance.places')
local records = require('storage.records')
local upstream = require('upstream')
local walk = require('storage.walk')

local recode = {}

local STEP_BYTES, BYTES_AN_ENTRY = 65536, 320
-- A shorter string gains nothing as a record.
local LEAST_STRING_BYTES = 24

-- Walks on from a position for one step. Returns the next, or nil at the end.
local function step(store, position, visit)
  local budget = STEP_BYTES
  repeat
    position = select(2, walk.step(store, walk.SHARDS_PART, position, true, function(field, value, _, stored)
      visit(field, value, stored)
      budget = budget - #stored - BYTES_AN_ENTRY
    end))
    budget = budget - BYTES_AN_ENTRY
  until not position or budget <= 0
  return position
end

-- { position }: the next entries that might gain from another coding. `seen` counts the others too.
function recode.read(request)
  local store, reply = places.open(request), { entries = {}, seen = 0 }
  if not store then return reply end
  reply.next = step(store, request.position, function(field, value, stored)
    local isRecord = type(value) == 'table'
    reply.seen = reply.seen + 1
    if not isRecord and #value < LEAST_STRING_BYTES then return end
    -- Each chunk repeats the field.
    local chunks = isRecord and 0 or math.floor((#stored - 1) / upstream.settings.value)
    reply.entries[#reply.entries + 1] = { field = field, coding = isRecord and records.codingOf(value) or nil,
      value = isRecord and stored or value, storedBytes = #stored + chunks * (#field + 7) }
  end) or nil
  return reply
end

-- { entries }: gives its new coding and body to each that is still as recode.read found it.
function recode.swap(request)
  local store, namespace, changed = places.open(request), namespaces.byPattern[request.pattern], 0
  if not (store and namespace and namespace.packing) or store.state.draining then return { changed = 0 } end
  for _, entry in ipairs(request.entries) do
    local field, before = entry.field, entry.value
    local value, expiresAt = entries.get(store, field)
    local isRecord = type(value) == 'table'
    local isUnchanged = isRecord and value.stored == before and records.codingOf(value) == entry.coding
      or not entry.coding and value == before
    local record = isUnchanged and records.make(store, entry.newCoding, entry.body, isRecord and string.byte(before, 2) >= 128)
    if record then
      keys.rewrite(store, namespace.prefix .. field, field, nil, record, expiresAt)
      changed = changed + 1
    end
  end
  return { changed = changed }
end

-- One step of a walk that drops from the store's list the codings that no record uses.
-- The state has the position, and the codings that were seen or written with since the walk began.
function recode.prune(request)
  local store = places.open(request)
  local state = store and store.state
  if not state or not state.codings then return end
  local progress = state.recoding or { at = 0, used = {} }
  progress.at = step(store, progress.at, function(_, value)
    if type(value) == 'table' then progress.used[records.codingOf(value)] = true end
  end)
  state.recoding = progress.at and progress or nil
  if state.recoding then return { hasMore = true } end
  for index, id in pairs(state.codings) do state.codings[index] = progress.used[id] and id or nil end
  state.codings = next(state.codings) and state.codings or nil
end

return recode
