-- What compaction reads before it decides. Requests are references to stores, and nothing is written.
local lanes = require('storage.lanes')
local manifests = require('storage.manifests')
local namespaces = require('namespaces')
local pages = require('storage.pages')
local places = require('maintenance.places')
local records = require('storage.records')
local refine = require('maintenance.refine')
local segmentKeys = require('storage.segment_keys')
local stores = require('storage.stores')
local walk = require('storage.walk')

local call = redis.call
local survey = {}

local ENTRIES_A_STEP, PAGES_A_STEP = 64, 8

local function outline(store, into)
  local state = store.state
  into.kind, into.owner, into.count, into.churn = state.kind, state.owner, stores.count(store), state.churn
  into.isSlack = state.kind == 'strings' and refine.isSlack(store) or nil
  -- Under traffic nearly every slot's store has a little churn, and to clear it would take a write for each of thousands.
  if into.slot and into.pattern and not into.isSlack then into.churn = 0 end
  into.tableId, into.recodeAt = state.tables[state.tableSlot or 0], state.recodeAt
  for slot, id in pairs(state.tables) do
    if slot ~= state.tableSlot then into.previousTableId = id end
  end
  into.hasSheets, into.hasStubs = state.sheets[1] ~= nil, not not lanes.occupied(store, 's')
  local hasEntries = state.kind ~= 'bitmap' and not segmentKeys.isSegmented(store)
  into.remainder = hasEntries and call(state.kind == 'set' and 'SCARD' or 'HLEN', store.remainder) or 0
  into.inShards = into.count
  for _, sheet in ipairs(state.sheets) do into.inShards = into.inShards - sheet.count end
  local awaitsCoding = segmentKeys.isSegmented(store) and (state.hasRemainder or state.hasPlain)
  into.unfinished = (state.recodeAt or awaitsCoding or (state.unpaged or 0) > 0) and true
  return into
end

local function mayCompact(store)
  if store.state.kind == 'strings' then return true end
  return namespaces.packs(namespaces.of(store.state.owner), store.state.owner) and not places.isOrphan(store)
end

-- A step of places.step that lists the stores which compaction may change.
function survey.list(request)
  return places.step(request, function(store, ref) return mayCompact(store) and outline(store, ref) end)
end

function survey.describe(request)
  local store = places.open(request)
  if not store then return end
  local state, sheets = store.state, {}
  for index, sheet in ipairs(state.sheets) do
    local layout = pages.layoutOf(store, sheet)
    sheets[index] = { pages = call('ZCARD', layout.directory), words = layout.words or {} }
    for name, value in pairs(sheet) do sheets[index][name] = value end
  end
  local symbols = state.tableSlot and manifests.read(store, 'table' .. state.tableSlot, state.tables[state.tableSlot])
  return outline(store, { sheets = sheets, table = symbols })
end

-- { part, position, withRecords }: the next entries of a walk. `seen` counts records, whether or not they are listed.
function survey.walk(request)
  local store = places.open(request)
  local part, position, work = store and request.part, request.position, 0
  local reply = { fields = {}, values = {}, records = {}, seen = 0 }
  local function visit(field, value, _, stored)
    reply.seen, work = reply.seen + 1, work + 1 + #(stored or value) / 128
    if type(value) ~= 'table' then
      reply.fields[#reply.fields + 1], reply.values[#reply.values + 1] = field, value
    elseif request.withRecords then
      reply.records[#reply.records + 1] = { field = field, coding = records.codingOf(value), stored = stored }
    end
  end
  while part and work < ENTRIES_A_STEP do
    part, position = walk.step(store, part, position, true, visit)
    work = work + 2
  end
  reply.next = part and { part = part, position = position } or nil
  return reply
end

-- { sheet, slice }: the entries of that slice of a random page.
function survey.slice(request)
  local store, fields, values = places.open(request), {}, {}
  local sheet = store and pages.sheetOf(store, request.sheet)
  local number = sheet and call('ZRANDMEMBER', pages.layoutOf(store, sheet).directory)
  if number then
    pages.each(store, sheet, tonumber(number), request.slice, function(field, value)
      fields[#fields + 1], values[#values + 1] = field, value
    end)
  end
  return { fields = fields, values = values }
end

-- { sheet, from, least }: the next pages that have fewer than about `least` entries.
function survey.sparsePages(request)
  local store, found = places.open(request), {}
  local sheet = store and pages.sheetOf(store, request.sheet)
  if not sheet then return end
  local layout, number = pages.layoutOf(store, sheet), request.from
  for _ = 1, PAGES_A_STEP do
    number = pages.next(layout, number)
    if not number then break end
    local filled = #string.gsub(call('GET', pages.nameOf(layout, number)) or '', layout.blank, '') / sheet.width
    if filled < request.least then found[#found + 1] = number end
    number = number + 1
  end
  return { found = found, next = number }
end

return survey
