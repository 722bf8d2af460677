-- A ticket is a member's name for some pins that it gives back together. Only this module changes the counts of pins.
-- A member's `tickets` map each ticket's id to a list of { counts, keys }, one for each call that has pinned under it.
local lists = require('common.lists')

local tickets = {}

local function count(counts, keys, change)
  for _, key in ipairs(keys) do
    local total = (counts[key] or 0) + change
    counts[key] = total > 0 and total or nil
  end
end

-- Counts keys in `pinned.plain` or `pinned.big` until the member releases the ticket.
function tickets.pin(member, id, counts, keys)
  if not keys[1] then return end
  local parts = member.tickets[id] or {}
  count(counts, keys, 1)
  member.tickets[id], parts[#parts + 1] = parts, { counts = counts, keys = keys }
end

-- Releases about `most` keys of a ticket, and returns how many.
function tickets.release(member, id, most)
  local parts, released = member.tickets[id] or lists.NONE, 0
  while parts[1] and released < most do
    local part = table.remove(parts)
    count(part.counts, part.keys, -1)
    released = released + #part.keys
  end
  if not parts[1] then member.tickets[id] = nil end
  return released
end

function tickets.releaseAll(member)
  for id in pairs(member.tickets) do tickets.release(member, id, math.huge) end
end

return tickets
