-- Lists and sets of Lua values.
local lists = {
  -- Stands for a list that was not given. Nothing may be added to it.
  NONE = {},
}

function lists.setOf(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

function lists.sortedKeys(set)
  local list = {}
  for item in pairs(set) do list[#list + 1] = item end
  table.sort(list)
  return list
end

return lists
