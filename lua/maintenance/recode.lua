-- Moving a namespace's packed keys to better codings. These functions take a list of words, which starts
-- with the namespace's pattern and, on a Cluster, a slot.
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

local function open(words)
  return places.open({ pattern = words[1], slot = tonumber(words[2]) })
end

-- Walks on from a position for one step. Returns the next, or -1 at the end.
local function step(store, position, visit)
  local budget = STEP_BYTES
  repeat
    position = select(2, walk.step(store, walk.SHARDS_PART, position, true, function(field, value, _, stored)
      visit(field, value, stored)
      budget = budget - #stored - BYTES_AN_ENTRY
    end))
    budget = budget - BYTES_AN_ENTRY
  until not position or budget <= 0
  return position or -1
end

-- Words: a position. Returns the next, the number of entries passed, and for each that may gain its field, its
-- coding's id or nothing for a string, its record or that string, and its stored size.
function recode.read(words)
  local store, reply = open(words), { -1, 0 }
  if not store then return reply end
  reply[1] = step(store, tonumber(words[3]), function(field, value, stored)
    local isRecord, at = type(value) == 'table', #reply
    reply[2] = reply[2] + 1
    if not isRecord and #value < LEAST_STRING_BYTES then return end
    reply[at + 1], reply[at + 2] = field, isRecord and records.codingOf(value) or ''
    -- Each chunk repeats the field.
    local chunks = isRecord and 0 or math.floor((#stored - 1) / upstream.settings.value)
    reply[at + 3], reply[at + 4] = isRecord and stored or value, #stored + chunks * (#field + 7)
  end)
  return reply
end

-- Words: for each entry the first three of what recode.read gave, a coding's id and the coded body.
-- Returns how many were unchanged, and have the new coding.
function recode.swap(words)
  local store, namespace, changed = open(words), namespaces.byPattern[words[1]], 0
  for at = 3, store and namespace and namespace.packing and not store.state.draining and #words or 0, 5 do
    local field, oldId, before, id, body = unpack(words, at, at + 4)
    local value, expiresAt = entries.get(store, field)
    local isRecord = type(value) == 'table'
    local isUnchanged = isRecord and value.stored == before and records.codingOf(value) == oldId
      or oldId == '' and value == before
    local record = isUnchanged and records.make(store, id, body, isRecord and string.byte(before, 2) >= 128)
    if record then
      keys.rewrite(store, namespace.prefix .. field, field, nil, record, expiresAt)
      changed = changed + 1
    end
  end
  return changed
end

-- One step of a walk that drops from the store's list the codings that no record uses. Returns 1 while it goes on.
-- The state has the position, and the codings that were seen or written with since the walk began.
function recode.prune(words)
  local store = open(words)
  local state = store and store.state
  if not state or not state.codings then return 0 end
  local progress = state.recoding or { at = 0, used = {} }
  progress.at = step(store, progress.at, function(_, value)
    if type(value) == 'table' then progress.used[records.codingOf(value)] = true end
  end)
  state.recoding = progress.at >= 0 and progress or nil
  if state.recoding then return 1 end
  for index, id in pairs(state.codings) do state.codings[index] = progress.used[id] and id or nil end
  state.codings = next(state.codings) and state.codings or nil
  return 0
end

return recode
