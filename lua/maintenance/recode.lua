-- The one way to encode a store's entries anew, with another symbol table or another coding. A walk goes over the
-- shards, and `state.recodeAt` has its position, so that any pass can finish it. For each stretch the proxy reads the
-- entries, encodes them, and offers the results. At its end the walk drops the tables and codings that no entry uses.
local clock = require('common.clock')
local coding = require('storage.coding')
local entries = require('storage.entries')
local lists = require('common.lists')
local places = require('maintenance.places')
local records = require('storage.records')
local refine = require('maintenance.refine')
local upstream = require('upstream')
local walk = require('storage.walk')

local recode = {}

-- Rewriting a stretch holds Redis for a millisecond or two. Work is counted in bytes. Each position has a shard in every
-- lane, and those take time even when they are empty.
local STRETCH_BYTES, BYTES_AN_ENTRY, BYTES_A_POSITION = 16384, 320, 1024
-- A shorter string gains nothing as a record.
local LEAST_STRING_BYTES = 24

-- Visits one stretch, which ends at position `to` if not before. Returns where the next starts, or nil after the last.
local function walkStretch(store, position, to, visit)
  local budget = STRETCH_BYTES
  local function count(field, value, expiresAt, stored)
    visit(field, value, expiresAt, stored)
    budget = budget - #stored - BYTES_AN_ENTRY
  end
  repeat
    position = select(2, walk.step(store, walk.SHARDS_PART, position, entries.EVEN_EXPIRED, count))
    budget = budget - BYTES_A_POSITION
  until not position or budget <= 0 or position >= (to or math.huge)
  return position
end

local function hasExpired(expiresAt)
  return expiresAt and expiresAt < clock.now()
end

local function describe(field, value, stored)
  if type(value) == 'table' then
    return { field = field, coding = records.codingOf(value), value = stored, storedBytes = #stored }
  end
  -- Each chunk of a long string repeats the field.
  local chunks = math.floor((#stored - 1) / upstream.settings.value)
  return { field = field, value = value, storedBytes = #stored + chunks * (#field + 7) }
end

-- { position, withRecords }: of the next stretch, the strings that the current table could code and does not.
-- `withRecords` also asks for the entries that might gain from another coding. `seen` counts all.
function recode.read(request)
  local store, reply = places.open(request), { uncoded = {}, entries = {}, seen = 0 }
  if not store then return reply end
  local current = store.state.tableSlot
  reply.next = walkStretch(store, request.position, nil, function(field, value, expiresAt, stored)
    if hasExpired(expiresAt) then return end
    local isRecord = type(value) == 'table'
    reply.seen = reply.seen + 1
    if current and not isRecord and coding.tableSlot(stored) ~= current then reply.uncoded[#reply.uncoded + 1] = value end
    if request.withRecords and (isRecord or #value >= LEAST_STRING_BYTES) then
      reply.entries[#reply.entries + 1] = describe(field, value, stored)
    end
  end)
  return reply
end

-- The record that the proxy has offered for an entry, unless a client has changed the entry since it was read.
local function recordFor(store, offer, value)
  if type(value) ~= 'table' then
    return not offer.coding and value == offer.value and records.make(store, offer.newCoding, offer.body)
  end
  local isUnchanged = value.stored == offer.value and records.codingOf(value) == offer.coding
  local hasOldScores = string.byte(value.stored, 2) >= 128
  return isUnchanged and records.make(store, offer.newCoding, offer.body, hasOldScores)
end

-- The set of codings that the walk has met or that were written with meanwhile, if it has kept that from its start.
local function usedCodings(state)
  -- Release 2.0 kept a second walk in `recoding`, with a position `at` of its own.
  return state.recoding and not state.recoding.at and state.recoding.used or nil
end

local function dropUnused(store)
  local state = store.state
  local used = usedCodings(state)
  if used and state.codings then
    for index, id in pairs(state.codings) do state.codings[index] = used[id] and id or nil end
    state.codings = next(state.codings) and state.codings or nil
  end
  state.recoding = nil
  refine.dropOldTable(store)
end

-- { from, to, begins, codes, records }: rewrites the next stretch with what is offered. If the walk is elsewhere than
-- at `from`, it only says where. With `begins`, it starts a walk if none is under way.
recode.step = refine.step(false, function(store, request)
  local state = store.state
  local position = state.recodeAt or request.begins and 0 or nil
  if position ~= request.from then return { next = position } end
  if position == 0 then state.recodeAt, state.recoding = 0, state.kind == 'strings' and { used = {} } or nil end
  local current, used, offers, stale = state.tableSlot, usedCodings(state) or {}, {}, {}
  local codes = coding.offered[state.tables[current or 0] or ''] or lists.NONE
  for _, offer in ipairs(request.records or lists.NONE) do offers[offer.field] = offer end
  position = walkStretch(store, position, request.to, function(field, value, expiresAt, stored)
    local slot = coding.tableSlot(stored)
    local record = offers[field] and recordFor(store, offers[field], value)
    if record or slot and slot ~= current or not slot and codes[value] then
      stale[#stale + 1] = { field, record or value, expiresAt }
    elseif type(value) == 'table' and not hasExpired(expiresAt) then
      used[records.codingOf(value)] = true
    end
  end)
  for _, entry in ipairs(stale) do refine.rewrite(store, entry[1], entry[2], entry[3]) end
  if position then state.recodeAt = position else dropUnused(store) end
  return { changed = #stale, next = position }
end)

return recode
