-- Redis's glob patterns. Each run between stars is matched once, so there is no backtracking.
local find, sub = string.find, string.sub
local glob = {}

-- The Lua pattern for exactly this text.
function glob.literal(text)
  return (string.gsub(string.gsub(text, '%p', '%%%0'), '%z', '%%z'))
end

-- Reads the class that opens before `at`. Returns its Lua pattern and the place of its last byte.
local function readClass(pattern, at)
  local negated = string.byte(pattern, at) == 94
  if negated then at = at + 1 end
  local listed = {}
  while at <= #pattern do
    local low, dash, high = string.byte(pattern, at, at + 2)
    if low == 92 and dash then
      listed[dash], at = true, at + 2
    elseif low == 93 then
      break
    elseif dash == 45 and high then
      for byte = math.min(low, high), math.max(low, high) do listed[byte] = true end
      at = at + 3
    else
      listed[low], at = true, at + 1
    end
  end
  local members = {}
  for byte = 0, 255 do
    if (listed[byte] or false) ~= negated then members[#members + 1] = string.char(byte) end
  end
  return #members == 0 and '[^%z\1-\255]' or '[' .. glob.literal(table.concat(members)) .. ']', at
end

-- Cuts a pattern at its stars. A run has its Lua pattern, the `size` of what it matches, and that `text` if it has no
-- wildcard. The second result is the literal bytes before the first wildcard.
local function runsOf(pattern)
  local runs, items, bytes, prefix, at = {}, {}, {}, nil, 1
  local function endRun()
    runs[#runs + 1] = { pattern = table.concat(items), size = #items, text = #bytes == #items and table.concat(bytes) }
    items, bytes = {}, {}
  end
  while at <= #pattern do
    local char = sub(pattern, at, at)
    if not prefix and (char == '*' or char == '?' or char == '[') then prefix = table.concat(bytes) end
    if char == '*' then
      endRun()
    elseif char == '?' then
      items[#items + 1] = '.'
    elseif char == '[' then
      items[#items + 1], at = readClass(pattern, at + 1)
    else
      if char == '\\' and at < #pattern then at = at + 1 end
      char = sub(pattern, at, at)
      items[#items + 1], bytes[#bytes + 1] = glob.literal(char), char
    end
    at = at + 1
  end
  endRun()
  return runs, prefix or runs[1].text
end

local function compile(pattern)
  -- Most patterns are this simple, and a script compiles them on every call.
  local start, star = string.match(pattern, '^([^*?[\\]*)(%*?)$')
  if star == '' then return function(key) return key == start end, start end
  if star then return function(key) return sub(key, 1, #start) == start end, start end
  local runs, prefix = runsOf(pattern)
  local count, firstSize, last = #runs, runs[1].size, runs[#runs]
  local firstText, firstPattern = runs[1].text, '^' .. runs[1].pattern
  if count == 1 then return function(key) return #key == firstSize and find(key, firstPattern) ~= nil end, prefix end
  -- A plain search is many times as fast as one for a pattern. The last run is tried early, as it can lie in only one place.
  local lastSought, lastSize, isLastPlain = last.text or last.pattern, last.size, last.text
  return function(key)
    local lastAt, reached, _ = #key - lastSize + 1, firstSize, nil
    if lastAt <= firstSize or key == '' then return false end
    if lastSize > 0 and not find(key, lastSought, lastAt, isLastPlain) then return false end
    if firstSize > 0 and not (sub(key, 1, firstSize) == firstText or not firstText and find(key, firstPattern)) then
      return false
    end
    for index = 2, count - 1 do
      local run = runs[index]
      _, reached = find(key, run.text or run.pattern, reached + 1, run.text)
      if not reached then return false end
    end
    return reached < lastAt
  end, prefix
end

-- Each step of a scan comes with the same pattern.
local lastPattern, lastMatches, lastPrefix

-- Returns a function that tells whether a key matches, and the literal bytes before the first wildcard.
function glob.compile(pattern)
  if pattern ~= lastPattern then
    lastMatches, lastPrefix = compile(pattern)
    lastPattern = pattern
  end
  return lastMatches, lastPrefix
end

return glob
