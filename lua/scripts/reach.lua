-- Which keys a command of a client's script reaches. Its user may have no right to ask Redis, so this goes by the key
-- specs that the proxy has read, as src/rewrite/key-specs.ts does.
local facts = require('scripts.facts')
local known = require('scripts.known')
local namespaces = require('namespaces')

local reach = {}

-- The index of the word after each occurrence of a keyword. The two words after GROUP are names, and no keywords.
local function afterKeyword(argv, keyword, at)
  local found = {}
  while at < #argv do
    local word = string.upper(argv[at])
    if word == keyword then found[#found + 1] = at + 1 end
    at = at + (word == 'GROUP' and 3 or 1)
  end
  return found
end

local SORT_OPTION_WORDS = { LIMIT = 3, BY = 2, GET = 2, STORE = 2 }

-- A SORT's destination, and whether it reads other keys by a pattern.
local function readSort(argv)
  local at, destination, hasPattern = 3, nil, false
  while at < #argv do
    local word = string.upper(argv[at])
    if word == 'STORE' then destination = argv[at + 1] end
    hasPattern = hasPattern or (word == 'BY' or word == 'GET') and string.find(argv[at + 1], '*', 1, true) ~= nil
    at = at + (SORT_OPTION_WORDS[word] or 1)
  end
  return destination, hasPattern
end

-- The first and last index that a spec gives, from the word where it begins.
local function rangeOf(argv, first, kind, a, b, step)
  if kind == 'count' then return first + b, first + b + ((tonumber(argv[first + a] or '') or 0) - 1) * step end
  return first, first + a + (a < 0 and math.floor((#argv + 1 - first) / math.max(b, 1)) or 0)
end

local function specsOf(name)
  local _, last = string.find(known.keySpecs, ' ' .. name .. '=', 1, true)
  return last and string.match(known.keySpecs, '^%S*', last + 1)
end

-- For a command that the proxy knows nothing of. Where Redis cannot say either, any word may be a key.
local function askRedis(argv)
  -- With two more words, a long command might not fit on Lua's stack.
  if #argv <= 7000 and select(2, pcall(redis.acl_check_cmd, 'COMMAND', 'GETKEYS', 'GET', 'key')) == true then
    local named = redis.pcall('COMMAND', 'GETKEYS', unpack(argv))
    if not named.err or string.find(named.err, 'no key arg') then return named end
  end
  local words = { areGuessed = true }
  for index = 2, #argv do words[index - 1] = argv[index] end
  return words
end

-- The keys that a command names.
function reach.keysOf(argv)
  local name, named = argv[1], {}
  if facts[name].hasOneKey then return { argv[2] } end
  if name == 'SORT' or name == 'SORT_RO' then return { argv[2], (readSort(argv)) } end
  local specs = specsOf(name) or specsOf(name .. '|' .. string.upper(argv[2] or '')) or ''
  if specs == '?' or not facts[name].isListed then return askRedis(argv) end
  for keyword, from, kind, a, b, step in string.gmatch(specs, '(%u*),(%d+),(%l+),(%-?%d+),(%d+),(%d+)') do
    for _, start in ipairs(keyword == '' and { from + 1 } or afterKeyword(argv, keyword, from + 1)) do
      local first, last = rangeOf(argv, start, kind, tonumber(a), tonumber(b), step)
      for at = first, math.min(last, #argv), step do named[#named + 1] = argv[at] end
    end
  end
  return named
end

-- The key that MOVE or COPY writes in another database, and that database.
function reach.otherDatabase(argv)
  if argv[1] == 'MOVE' then return argv[2], argv[3] end
  local at = argv[1] == 'COPY' and table.remove(afterKeyword(argv, 'DB', 4))
  if at then return argv[3], argv[at] end
end

-- For a command that `mayReachFar`: whether these words may reach a packed key that they do not name.
function reach.passesItsKeys(argv)
  local name = argv[1]
  if name == 'SORT' or name == 'SORT_RO' then return (select(2, readSort(argv))) end
  if name ~= 'MOVE' and name ~= 'COPY' then return true end
  local key = reach.otherDatabase(argv)
  return key ~= nil and namespaces.of(key) ~= nil
end

return reach
