-- Redis's glob patterns. Each run between stars is matched once, so there is no backtracking.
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

-- Returns a function that tells whether a key matches, and the literal bytes before the first wildcard.
function glob.compile(pattern)
  -- Most patterns are this simple, and a script compiles them on every call.
  local start, star = string.match(pattern, '^([^*?[\\]*)(%*?)$')
  if star == '' then return function(key) return key == start end, start end
  if star then return function(key) return string.sub(key, 1, #start) == start end, start end
  local runs, run, prefix, literal, at = {}, {}, {}, true, 1
  while at <= #pattern do
    local char = string.sub(pattern, at, at)
    literal = literal and char ~= '*' and char ~= '?' and char ~= '['
    if char == '*' then
      runs[#runs + 1], run = table.concat(run), {}
    elseif char == '?' then
      run[#run + 1] = '.'
    elseif char == '[' then
      run[#run + 1], at = readClass(pattern, at + 1)
    else
      if char == '\\' and at < #pattern then at = at + 1 end
      char = string.sub(pattern, at, at)
      run[#run + 1] = glob.literal(char)
      if literal then prefix[#prefix + 1] = char end
    end
    at = at + 1
  end
  local last, lastSize = '^' .. table.concat(run) .. '$', #run
  local first = runs[1] and '^' .. runs[1]
  local function matches(key)
    if not first then return string.find(key, last) ~= nil end
    if key == '' then return pattern == '*' end
    local _, reached = string.find(key, first)
    for index = 2, #runs do
      if not reached then return false end
      _, reached = string.find(key, runs[index], reached + 1)
    end
    if not reached or reached + lastSize > #key then return false end
    return lastSize == 0 or string.find(key, last, #key - lastSize + 1) ~= nil
  end
  return matches, table.concat(prefix)
end

return glob
