-- Which keys of the namespaces are to be packed, by the configs of all members together. This never decides where a key
-- is looked for, so no config can hide one.
local glob = require('glob')
local lists = require('common.lists')

local selection = {
  -- The patterns that some member excludes, sorted.
  excluded = {},
  -- The set of those under which no key is packed any more.
  settled = {},
}

-- By pattern, for those that are in use.
local compiled = {}

local function anyOf(patterns, earlier)
  local matchers = {}
  for index, pattern in ipairs(patterns) do
    compiled[pattern] = compiled[pattern] or earlier[pattern] or glob.compile(pattern)
    matchers[index] = compiled[pattern]
  end
  return function(key)
    for index = 1, #matchers do
      if matchers[index](key) then return true end
    end
    return false
  end
end

-- Whether a key is to be plain. One member's exclusion counts for all, so that proxies with different configs do not
-- pack and unpack a key in turn.
selection.excludes = anyOf({})

-- The patterns of the members that want a namespace, or nil if one of them wants all of it.
local function partsWanted(name, members)
  local patterns = {}
  for _, member in pairs(members) do
    if member.wanted[name] and not member.wantedInPart[name] then return nil end
    for _, pattern in ipairs(member.wanted[name] and member.included or lists.NONE) do patterns[#patterns + 1] = pattern end
  end
  return patterns
end

-- Gives each namespace that packs a function `selects`, unless all of its keys are to be packed.
function selection.review(namespaces, members)
  local earlier, excluded = compiled, {}
  for _, member in pairs(members) do
    for _, pattern in ipairs(member.excluded) do excluded[pattern] = true end
  end
  compiled, selection.excluded = {}, lists.sortedKeys(excluded)
  local excludes = anyOf(selection.excluded, earlier)
  selection.excludes = excludes
  for _, namespace in ipairs(namespaces) do
    local parts = namespace.packing and partsWanted(namespace.pattern, members)
    local includes = parts and anyOf(parts, earlier)
    namespace.selects = (includes or next(excluded))
      and function(key) return (not includes or includes(key)) and not excludes(key) end
    -- Keys may be packed again under a pattern that nobody excludes at the moment.
    for pattern in pairs(namespace.packing and selection.settled or lists.NONE) do
      selection.settled[pattern] = excluded[pattern]
    end
  end
end

-- The excluded patterns under which keys may still be packed.
function selection.unsettled()
  local patterns = {}
  for _, pattern in ipairs(selection.excluded) do patterns[#patterns + 1] = not selection.settled[pattern] and pattern or nil end
  return patterns
end

return selection
