-- A command on segments costs Redis several times what it would on a plain key. Where a key is so busy that this is worth
-- more than the memory, it is made plain and left so for a while. Each time that this happens again, the while doubles,
-- so a key that is always busy does not keep changing its form. Near maxmemory, memory wins.
local clock = require('common.clock')
local context = require('context')
local introspection = require('common.introspection')
local segments = require('storage.segments')

-- A key is made plain for its work, and left so, only while Redis stays under this share of maxmemory.
local workload = { ROOMY_SHARE = 0.5 }

-- Work is counted in changes to the directory, and is judged over this long.
local WINDOW_MS = 10000
-- A key may cause one change a second for so many of its entries, and in any case this many.
local ENTRIES_A_CHANGE, LEAST_CHANGES = 10, 1000
local DECODED_BYTES_A_CHANGE = 32
local FIRST_REST_MS, LONGEST_REST_MS = 45000, 3600000
-- A key that has grown by this factor since it was too busy is judged anew.
local GROWTH = 4
local MAX_REMEMBERED = 1024

-- By generation, { since, churn, decoded }. By database and key, { endsAt, restMs, count }.
local windows, rests, remembered = {}, {}, 0

local function remember(known, name, value)
  if not known[name] then remembered = remembered + 1 end
  known[name] = value
end

local function forgetIfMany()
  if remembered >= MAX_REMEMBERED then windows, rests, remembered = {}, {}, 0 end
end

function segments.onDecoded(store, bytes)
  local window = windows[store.state.generation]
  if window and not store.state.draining then window.decoded = window.decoded + bytes end
end

local function hasRoomToSpare()
  local used, most = introspection.memory()
  return most == 0 or used < most * workload.ROOMY_SHARE
end

-- Whether a key of so many entries is to stay plain, because it has been too busy.
function workload.isResting(key, count)
  local rest = rests[context.db .. ' ' .. key]
  return rest ~= nil and rest.endsAt > clock.now() and count < GROWTH * rest.count and hasRoomToSpare()
end

-- Returns run(...), whose changes are no client's.
function workload.uncounted(store, run, ...)
  local state, before = store.state, store.state.churn
  local result = run(...)
  local window = windows[state.generation]
  if window then window.churn = window.churn + state.churn - before end
  return result
end

local function beginRest(state, now)
  local name = context.db .. ' ' .. state.owner
  local last = rests[name]
  local isAgain = last and now < last.endsAt + last.restMs
  local restMs = isAgain and math.min(2 * last.restMs, LONGEST_REST_MS) or FIRST_REST_MS
  remember(rests, name, { endsAt = now + restMs, restMs = restMs, count = state.count })
end

-- Call now and then for a key that has segments. Returns whether it should be plain.
function workload.review(store)
  local state, now = store.state, clock.now()
  if workload.isResting(state.owner, state.count) then return true end
  local window = windows[state.generation]
  local work = window and state.churn - window.churn + window.decoded / DECODED_BYTES_A_CHANGE
  local allowedASecond = math.max(state.count / ENTRIES_A_CHANGE, LEAST_CHANGES)
  local isTooBusy = work and work > allowedASecond * math.max(now - window.since, WINDOW_MS) / 1000 and hasRoomToSpare()
  if isTooBusy or not window or now - window.since >= WINDOW_MS then
    forgetIfMany()
    remember(windows, state.generation, { since = now, churn = state.churn, decoded = 0 })
  end
  if isTooBusy then beginRest(state, now) end
  return isTooBusy
end

return workload
