-- What follows from all members' heartbeats together: which namespaces are served, which of them pack, and whether
-- any client listens for changes.
local listeners = require('listeners')
local lists = require('common.lists')
local names = require('storage.names')
local namespaces = require('namespaces')
local pinned = require('storage.pinned')
local roster = require('entry.roster')
local selection = require('selection')

local agreement = {}

local function reviewListeners()
  -- A proxy that is missing along with its pins may have a client that uses tracking.
  listeners.plainWrites, listeners.events, listeners.isUntracked = false, false, not roster.hasLostPins
  pinned.isIncomplete = roster.hasLostPins
  for _, member in pairs(roster.members) do
    pinned.isIncomplete = pinned.isIncomplete or member.isRejoining
    listeners.plainWrites = listeners.plainWrites or member.plainBecause or false
    listeners.events = listeners.events or member.plainBecause == 'events'
    listeners.isUntracked = listeners.isUntracked and not member.tracks
  end
end

-- A wanted namespace packs only while nobody bars it, and everybody is here and knows it. A missing proxy does not
-- stop one that was packing, as long as the roster still has that proxy's pins.
local function mayPack(pattern)
  local wasPacking = namespaces.byPattern[pattern] and namespaces.byPattern[pattern].packing
  local isAgreed = not roster.needsRoll or wasPacking and not roster.hasLostPins
  for _, member in pairs(roster.members) do
    if member.known[pattern] then member.inherited[pattern] = nil end
    local knows = member.known[pattern] or member.inherited[pattern]
    isAgreed = isAgreed and knows and not member.barred[pattern]
  end
  return isAgreed
end

-- Takes the set of the patterns that have packed data, and adds those that are wanted. Returns them as a sorted list,
-- and the list of those that pack.
function agreement.review(served)
  local known, wanted, packing = {}, {}, {}
  reviewListeners()
  for _, member in pairs(roster.members) do
    for pattern in pairs(member.known) do known[pattern] = true end
    for pattern in pairs(member.wanted) do served[pattern], wanted[pattern] = true, true end
  end
  for pattern in pairs(wanted) do packing[pattern] = mayPack(pattern) or nil end
  -- The engine keeps a namespace that is no longer served for as long as a member may send commands for it.
  for pattern in pairs(served) do known[pattern] = true end
  namespaces.set(lists.sortedKeys(known), packing)
  selection.review(namespaces.list, roster.members)
  return lists.sortedKeys(served), lists.sortedKeys(packing)
end

-- The slots that any member knows to be partly on another node, and the set of their places. Nil if there is none.
function agreement.splitSlots()
  local slots, places = {}, {}
  for _, member in pairs(roster.members) do
    for _, slot in ipairs(member.splitSlots or lists.NONE) do
      slots[#slots + 1], places[names.placeOfSlot(slot)] = slot, true
    end
  end
  if slots[1] then return slots, places end
end

return agreement
