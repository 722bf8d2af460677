-- The steps by which the proxy cuts a big list or sorted set into segments, and codes those. The proxy encodes, so each
-- segment is read in one step and swapped in a later one, if it is unchanged. Writing steps answer as those of
-- refine.lua do. Only in the `background` is a key left plain for what clients have done with it.
local collections = require('storage.collections')
local cutting = require('storage.cutting')
local directory = require('storage.directory')
local kinds = require('storage.segment_kinds')
local keys = require('storage.keys')
local manifests = require('storage.manifests')
local names = require('storage.names')
local namespaces = require('namespaces')
local places = require('maintenance.places')
local refine = require('maintenance.refine')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')
local upstream = require('upstream')
local workload = require('storage.workload')

local call = redis.call
local steps = {}

-- A step ends after about a millisecond. Work is counted in bytes.
local STEP_BYTES, BYTES_A_SEGMENT = 49152, 1024
local BYTES_AN_ENTRY = { list = 32, zset = 256 }
-- A longer segment is divided. If it is a single entry it stays plain, since Lua would be slow to decode it.
local MAX_CODED_BYTES = 65536
local UNPACKING_BUDGET = 600

local function workOf(store, items, bytes)
  return BYTES_A_SEGMENT + #bytes + #items / kinds[store.state.kind].width * BYTES_AN_ENTRY[store.state.kind]
end

local function mayCut(key, kind, request)
  if not cutting.suits(key, kind) or not namespaces.packs(namespaces.of(key), key) or collections.isEvictable(key) then
    return false
  end
  return not request.background or not collections.staysPlain(key, kind)
end

-- The store of a key that has segments, or else its type if it is one to cut.
local function locate(key, request)
  if not names.isStable(names.placeOf(key)) then return nil end
  local form, found = keys.locate(key, namespaces.of(key))
  if form == 'head' then return segmentKeys.isSegmented(found) and found or nil end
  return nil, form == 'plain' and mayCut(key, found, request) and found or nil
end

-- { key }: what the proxy needs to know of a key that has segments or should have them, and nothing for any other.
function steps.describe(request)
  local store, kind = locate(request.key, request)
  if kind then
    local refusal = not refine.mayPack(request.key, request) and (refine.refusalFor(request.key) or {})
    return refusal or { kind = kind, count = call(kinds[kind].size, request.key) }
  end
  if not store then return end
  local state = store.state
  return { kind = state.kind, count = state.count, generation = state.generation, tableId = state.tables[state.tableSlot or 0],
    trained = state.trained, recodeAt = state.recodeAt }
end

-- { store, id }: the bytes of one of its tables.
function steps.table(request)
  local store = places.open(request)
  for slot, id in pairs(store and store.state.tables or {}) do
    if id == request.id then return { bytes = manifests.read(store, 'table' .. slot, id) } end
  end
end

-- { key, share, most }: MessagePack of the items of some neighbouring entries, at that share of the way through the key.
function steps.sample(request)
  local key = request.key
  local store, kind = locate(key, {})
  if not store and not kind then return end
  local count = store and store.state.count or call(kinds[kind].size, key)
  local first = math.floor(request.share * count)
  if not store then return { items = cmsgpack.pack(kinds[kind].read(key, first, first + request.most - 1)) } end
  local segment, offset = directory.at(store, first)
  if segment.id ~= segmentKeys.REMAINDER then offset = 0 end
  local last = math.min(offset + request.most, segment.count) - 1
  return { items = cmsgpack.pack(segments.slice(store, segment, offset, last)) }
end

-- { key }: leaves plain a key whose segments would be no smaller.
function steps.decline(request)
  collections.keepPlain(request.key)
end

-- { key, kind, entryBytes }: gives a plain key its head. `next` is the generation.
function steps.adopt(request)
  local key = request.key
  local _, kind = locate(key, request)
  if kind ~= request.kind then return end
  if not refine.mayPack(key, request) then return refine.refusalFor(key) end
  collections.forget(key)
  local state = collections.create(key, kind, namespaces.of(key), nil, function(store)
    directory.create(store, call(kinds[kind].size, key))
    store.state.entryBytes, store.state.capacity = request.entryBytes, cutting.capacityFor(kind, request.entryBytes)
  end).state
  return { changed = 1, next = state.generation }
end

-- { table, replaces, trained }: makes a table, or none, the one for new records. `trained` is a note for the proxy.
steps.setTable = refine.step(false, function(store, request)
  local state = store.state
  if state.recodeAt or state.tables[state.tableSlot or 0] ~= request.replaces then return end
  if request.replaces ~= (request.table or {}).id then refine.install(store, request.table) end
  if state.segments == 0 and state.recodeAt then refine.dropOldTable(store) end
  state.trained = request.trained
  return { changed = request.replaces ~= (request.table or {}).id and 1 or 0 }
end)

-- { }: makes a slice of a key plain, if it is too busy for segments. `next` is set while it is.
steps.review = refine.step(false, function(store)
  if not workload.review(store) or not collections.hasRoom(store, workload.ROOMY_SHARE) then return end
  return { changed = 1, next = collections.unpack(store, UNPACKING_BUDGET) and 'plain' or 'unpacking' }
end)

-- Lists a plain segment for the proxy to code. Returns the work that it took.
local function offer(store, id, items, ready)
  local state, bytes = store.state, cmsgpack.pack(items)
  local count = #items / kinds[state.kind].width
  -- Entries may come to be longer or shorter than they were when the key was cut.
  if 2 * count >= state.capacity then
    state.entryBytes = math.ceil((3 * state.entryBytes + #bytes / count) / 4)
    state.capacity = cutting.capacityFor(state.kind, state.entryBytes)
  end
  if #bytes <= MAX_CODED_BYTES and (count == 1 or #bytes <= 2 * cutting.SEGMENT_BYTES) then
    ready[#ready + 1] = { id = id, items = bytes, digest = redis.sha1hex(bytes) }
  elseif count > 1 then
    local most = math.floor(count * cutting.SEGMENT_BYTES / #bytes)
    cutting.divide(store, directory.withId(store, id), math.max(most, 1))
  else
    segmentKeys.markPlain(store, id, false)
  end
  return workOf(store, items, bytes)
end

local function cut(store)
  local ready, budget = {}, STEP_BYTES
  while store.state.hasRemainder and budget > 0 do
    local id, items = cutting.cut(store)
    budget = budget - 2 * offer(store, id, items, ready)
  end
  return { changed = #ready, next = { ready = ready, isDone = not store.state.hasRemainder } }
end

-- { }: cuts segments off the remainder, and lists them.
steps.cut = refine.step(false, function(store) return workload.uncounted(store, cut, store) end)

-- Under an LFU policy Redis keeps no idle time. Then only the ends count as busy.
local function isIdle(key, seconds, isEnd)
  local idle = seconds > 0 and redis.pcall('OBJECT', 'IDLETIME', key)
  if type(idle) == 'number' then return idle >= seconds end
  return seconds == 0 or not isEnd
end

local function list(store, request)
  local state, kind, ready, budget, isBusy = store.state, kinds[store.state.kind], {}, STEP_BYTES, false
  local first, last, left = directory.at(store, 0).id, directory.at(store, state.count - 1).id, {}
  local cursor, ids = request.cursor, request.ids
  if not ids[1] then
    local page = call('HSCAN', store.key, cursor, 'MATCH', 'p*', 'COUNT', 256)
    cursor = page[1]
    for at = 1, #page[2], 2 do ids[#ids + 1] = tonumber(string.sub(page[2][at], 2)) end
  end
  for _, id in ipairs(ids) do
    local key, isEnd = segmentKeys.keyOf(store, id), id == first or id == last
    if budget <= 0 then
      left[#left + 1] = id
    elseif segments.formOf(store, id) ~= 'plain' then
      segmentKeys.markPlain(store, id, false)
    elseif isIdle(key, isEnd and request.endIdleSeconds or request.idleSeconds, isEnd) then
      local items = kind.read(key, 0, -1)
      if state.kind == 'zset' then cutting.renewBound(store, items) end
      budget = budget - offer(store, id, items, ready)
    else
      isBusy = true
    end
  end
  return { next = { ready = ready, cursor = cursor, ids = left, isBusy = isBusy } }
end

-- { cursor, ids, idleSeconds, endIdleSeconds }: lists the next plain segments that are idle. `ids` are those that the
-- last step did not get to. The first and the last segment have an idle time of their own.
steps.list = refine.step(false, function(store, request) return workload.uncounted(store, list, store, request) end)

local function swapOne(store, swap)
  local state, id = store.state, swap.id
  local key, form = segmentKeys.keyOf(store, id), segments.formOf(store, id)
  local items = form == 'plain' and kinds[state.kind].read(key, 0, -1)
  local stored = items and cmsgpack.pack(items) or form and call('GET', key)
  if not stored or redis.sha1hex(stored) ~= swap.digest then return 0 end
  if swap.body then
    local hasOldScores = items and upstream.settings.hasOldScores or not items and string.byte(stored) >= segments.OLD_SCORES
    call('SET', key, string.char((state.tableSlot or 0) + (hasOldScores and segments.OLD_SCORES or 0)) .. swap.body)
    store.forms[id] = 'coded'
  end
  if items then segmentKeys.markPlain(store, id, false) end
  return swap.body and 1 or 0
end

local function swapAll(store, swaps)
  local changed = 0
  for _, swap in ipairs(swaps) do changed = changed + swapOne(store, swap) end
  return changed
end

-- { tableId, swaps }: replaces each segment that is still as it was read. One that has no body is left plain.
steps.swap = refine.step(false, function(store, request)
  if store.state.tables[store.state.tableSlot or 0] ~= request.tableId then return end
  return { changed = workload.uncounted(store, swapAll, store, request.swaps), next = true }
end)

-- { }: notes that no plain segment waits to be coded, if that is so.
steps.settle = refine.step(false, function(store)
  if not store.state.hasPlain then return end
  local cursor = '0'
  repeat
    local page = call('HSCAN', store.key, cursor, 'MATCH', 'p*', 'COUNT', 256)
    if page[2][1] then return end
    cursor = page[1]
  until cursor == '0'
  store.state.hasPlain = nil
end)

local function read(store, from, isWanted)
  local state, found, budget = store.state, {}, STEP_BYTES
  for id = from, state.lastId do
    if budget <= 0 then return { found = found, next = id } end
    local key, form = segmentKeys.keyOf(store, id), segments.formOf(store, id)
    local stored = form == 'coded' and call('GET', key)
    local items = form == 'plain' and isWanted(nil) and cmsgpack.pack(kinds[state.kind].read(key, 0, -1))
    if items then
      found[#found + 1] = { id = id, items = items }
    elseif stored and isWanted(stored) then
      local slot = segments.slotOf(stored)
      local tableId = slot and (state.tables[slot] or '')
      found[#found + 1] = { id = id, stored = stored, digest = redis.sha1hex(stored), tableId = tableId }
    end
    budget = budget - BYTES_A_SEGMENT / 4 - #(items or stored or '')
  end
  return { found = found }
end

-- { store, from }: the next segments by id, each as its items or as it is stored.
function steps.walk(request)
  local store = places.open(request)
  return store and read(store, request.from, function() return true end) or { found = {} }
end

local function isStale(store)
  return function(stored) return stored and segments.slotOf(stored) ~= store.state.tableSlot end
end

-- { }: the next coded segments that need the previous table, which the proxy codes anew. The walk goes on only past
-- segments that need it no more, and at its end the table is dropped.
steps.recode = refine.step(false, function(store)
  local state = store.state
  if not state.recodeAt then return end
  local step = read(store, math.max(state.recodeAt, 1), isStale(store))
  local position = step.found[1] and step.found[1].id or step.next
  if not position then
    refine.dropOldTable(store)
    return { changed = 1 }
  end
  state.recodeAt = position
  return { next = step.found }
end)

return steps
