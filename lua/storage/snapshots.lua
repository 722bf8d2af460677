-- Tells whether a state has changed, in less time than it takes to encode it. A snapshot lists each value in
-- the state's tables, and a metatable on those notices a new key. Code must not go round that with rawset.
local snapshots = {}

-- Keys that were added to any watched table. One count serves all, since two states may share a table.
local additions = 0

local WATCHED = {
  __newindex = function(map, key, value)
    if value == nil then return end
    additions = additions + 1
    rawset(map, key, value)
  end,
}

-- These change with most writes, and are no part of a store's layout.
local COUNTS = { count = true, fields = true, churn = true, due = true }

local function list(snapshot, map)
  -- table.insert passes a metatable by, so the place after a list's end is listed too, as having no value.
  local part = { #map + 1, map = setmetatable(map, WATCHED), values = {} }
  snapshot[#snapshot + 1] = part
  for key, value in pairs(map) do
    part[#part + 1] = key
    part.values[#part] = value
    if type(value) == 'table' then list(snapshot, value) end
  end
  return snapshot
end

function snapshots.take(state)
  return list({ additions = additions }, state)
end

-- Returns 'nothing' if the state is as it was, and 'counts' if only those have changed, which the snapshot then takes
-- over. After any other change it returns nil, and the snapshot is of no more use.
function snapshots.whatChanged(snapshot)
  if snapshot.additions ~= additions then return nil end
  local changed = 'nothing'
  for number = 1, #snapshot do
    local part = snapshot[number]
    local map, values = part.map, part.values
    for at = 1, #part do
      if map[part[at]] ~= values[at] then
        local value = map[part[at]]
        if not COUNTS[part[at]] or type(value) ~= 'number' then return nil end
        values[at], changed = value, 'counts'
      end
    end
  end
  return changed
end

return snapshots
