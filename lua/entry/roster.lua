-- Who uses this Redis through Shardlet. The roster is kept in the library's memory, so it leaves no key and outlives
-- FLUSHALL, and it is lost when Redis restarts or the library is loaded anew.
--
-- A proxy that is off the roster may still have commands that are blocked or on their way, and that count on its pins.
-- A roll call (src/engine/roll-call.ts) ends that doubt: it lists the proxies that have links to Redis.
local hints = require('entry.hints')
local lists = require('common.lists')
local namespaces = require('namespaces')
local stores = require('storage.stores')
local tickets = require('entry.tickets')

local roster = {
  -- By id. Each has what its last heartbeat said, and:
  --   session      a name that is new each time that the member is admitted
  --   isRejoining  it was on a roster before, and has not yet pinned again what its commands count on
  --   told         the set of the namespaces in the last reply to it
  --   inherited    the set of those that were packing when it joined, and that it has not yet confirmed
  --   tickets, hints, seenTick, seenAt
  members = {},
  -- The member whose call is running.
  caller = nil,
  -- It rises when a member asks all to give up the pins of their busy keys.
  pinEra = 0,
  -- A proxy may be missing, so no namespace starts to pack until a roll call finds none.
  needsRoll = false,
  -- The pins of such a proxy are lost too, so nothing packs at all.
  hasLostPins = false,
}

-- Leases run on a clock of their own, which each heartbeat advances by half a second at most. So it stands still
-- while Redis does, and a stall expels nobody.
local MAX_TICK_MS, MAX_SILENCE_MS = 500, 120000
local tick, tickedAt = 0, nil

-- Until this tick a proxy may act on what an earlier roster has told it, and so open links that a roll call would miss.
local firstRollTick = 0

-- Members that were expelled, oldest first. Their pins stay until they have taken them again or have no link left.
local expelled, MAX_EXPELLED = {}, 16

local function losePins(untilTick)
  roster.needsRoll, roster.hasLostPins, firstRollTick = true, true, math.max(firstRollTick, untilTick)
end

-- Call when proxies may count on pins that another roster gave them, as they can for the length of a lease.
function roster.doubtPinsFor(leaseMs)
  losePins(tick + leaseMs)
end

function roster.hasStarted()
  return tickedAt ~= nil
end

function roster.advanceClock(now)
  tick, tickedAt = tick + math.max(0, math.min(now - (tickedAt or now), MAX_TICK_MS)), now
end

function roster.isSilent(member, now)
  return tick - member.seenTick > 2 * member.leaseMs or now - member.seenAt > MAX_SILENCE_MS
end

-- A new member sends nothing before it has read the reply, so it counts as knowing the namespaces that are packing.
local function admit(id, isRejoining, leaseMs)
  local inherited = {}
  -- Only a roster that is younger than a lease can have missed this member's earlier pins.
  if isRejoining and tick <= leaseMs then losePins(leaseMs) end
  for _, namespace in ipairs(namespaces.list) do inherited[namespace.pattern] = namespace.packing or nil end
  return { session = stores.freshName(id), isRejoining = isRejoining, told = isRejoining and {}, inherited = inherited,
    tickets = {}, hints = hints.empty(), leaseMs = leaseMs }
end

-- Notes a heartbeat, and returns the member, which is admitted if the roster does not have it.
function roster.hearFrom(id, request, now)
  local member = roster.members[id] or admit(id, request.isRejoining, request.leaseMs)
  roster.members[id], member.seenTick, member.seenAt = member, tick, now
  return member
end

-- A member that says goodbye has no command under way.
function roster.leave(id)
  tickets.releaseAll(roster.members[id])
  roster.members[id] = nil
end

function roster.expel(id)
  local member = roster.members[id]
  roster.members[id], roster.needsRoll = nil, true
  if not next(member.tickets) then return end
  expelled[#expelled + 1] = { id = id, tickets = member.tickets }
  if #expelled <= MAX_EXPELLED then return end
  tickets.releaseAll(table.remove(expelled, 1))
  losePins(tick)
end

local function isBack(id)
  return roster.members[id] and not roster.members[id].isRejoining
end

-- Drops the pins of expelled members, once no command can count on them.
function roster.releaseExpelled()
  for index = #expelled, 1, -1 do
    if not roster.needsRoll or isBack(expelled[index].id) then tickets.releaseAll(table.remove(expelled, index)) end
  end
end

function roster.wantsRoll()
  return roster.needsRoll and tick > firstRollTick
end

-- Takes the ids of the proxies that have links, and returns those to wait for, or nil if there is none. Where
-- CLIENT LIST is denied, the roll is 'denied', and a moment with no blocked client stands in for it.
function roster.takeRoll(roll)
  local missing = {}
  if roll == 'denied' then
    missing[1] = string.match(redis.call('INFO', 'clients'), '\n(blocked_clients:[1-9]%d*)')
  end
  for _, id in ipairs(roll ~= 'denied' and roll or lists.NONE) do
    if not isBack(id) then missing[#missing + 1] = id end
  end
  if missing[1] then return missing end
  roster.needsRoll, roster.hasLostPins = false, false
end

-- The members that have not fallen silent, for another release that waits for them. Its questions keep the clock going.
function roster.listLiving(now)
  local living = {}
  if roster.hasStarted() then roster.advanceClock(now) end
  for id, member in pairs(roster.members) do
    if not roster.isSilent(member, now) then living[#living + 1] = { id = id } end
  end
  return living
end

return roster
