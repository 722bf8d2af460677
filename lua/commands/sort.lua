-- SORT_RO on logical keys, with no write. It is in Lua, and not among the proxy's readers, since its patterns name
-- keys that only the elements reveal, and since ALPHA follows the server's locale, as Lua's `<` does.
local calls = require('common.calls')
local context = require('context')
local errors = require('common.errors')
local keys = require('storage.keys')
local listings = require('commands.listings')
local members = require('commands.members')
local names = require('storage.names')
local namespaces = require('namespaces')
local records = require('storage.records')
local segments = require('storage.segments')

local call, find, sub = redis.call, string.find, string.sub
local sort = {}

local NOT_DOUBLE = { err = "ERR One or more scores can't be converted into double" }
local LEAST_NORMAL = 2 ^ -1022

-- Redis reads options, patterns and weights as C strings, which end at a zero byte.
local function upToZero(text)
  return (string.match(text, '^%Z*'))
end

-- A pattern as { before, after, field }, or { isSelf } for `#`. One with no `*` is empty, and finds nothing.
local function patternOf(text)
  local visible = upToZero(text)
  local star = find(visible, '*', 1, true)
  if not star then return { isSelf = visible == '#' } end
  local arrow = find(visible, '%->.', star + 1)
  local field = arrow and sub(text, arrow + 2)
  return { before = sub(text, 1, star - 1), after = sub(text, star + 1, arrow and arrow - 1), field = field }
end

-- Redis has checked the words.
local function optionsOf(argv)
  local options, at = { gets = {}, offset = 0, count = -1 }, 3
  while argv[at] do
    local word = string.upper(upToZero(argv[at]))
    if word == 'LIMIT' then
      options.offset, options.count, at = math.max(tonumber(argv[at + 1]), 0), tonumber(argv[at + 2]), at + 2
    elseif word == 'BY' then
      options.by, at = patternOf(argv[at + 1]), at + 1
      options.keepsOrder = options.keepsOrder or not options.by.before
    elseif word == 'GET' then
      options.gets[#options.gets + 1], at = patternOf(argv[at + 1]), at + 1
    elseif word == 'ALPHA' then
      options.isAlpha = true
    else
      options.isDescending = word == 'DESC'
    end
    at = at + 1
  end
  return options
end

local function locate(key)
  if names.isPhysical(key) then errors.refuse('this key name is reserved') end
  local form, found = keys.locate(key, namespaces.of(key))
  return form, found, keys.typeOf(form, found)
end

local function elementsOf(key, form, found, kind)
  if form == 'head' and kind == 'set' then return listings.all(found, true) end
  if form == 'plain' and kind == 'set' then return call('SMEMBERS', key) end
  if form == 'plain' then return call(kind == 'zset' and 'ZRANGE' or 'LRANGE', key, 0, -1) end
  local items, elements = form == 'head' and segments.range(found, 0, math.huge) or records.itemsOf(found), {}
  for at = 1, #items, kind == 'zset' and 2 or 1 do elements[#elements + 1] = items[at] end
  return elements
end

-- What a pattern gives for an element, or false.
local function lookUp(pattern, element)
  if not pattern.before then return pattern.isSelf and element end
  local key, field = pattern.before .. element .. pattern.after, pattern.field
  local form, found, kind = locate(key)
  if kind ~= (field and 'hash' or 'string') then return false end
  if form == 'plain' then return field and call('HGET', key, field) or not field and call('GET', key) end
  if form == 'head' and field then return members.get(found, field) end
  if form == 'head' then return require('storage.bitmaps').read(found, 0, found.state.length - 1) end
  local items = records.itemsOf(found)
  for at = 1, field and #items or 0, 2 do
    if items[at] == field then return items[at + 1] end
  end
  return not field and items[1]
end

-- As C's strtod, which must take the whole text, and may neither overflow nor underflow.
local function weightOf(text)
  local weight = text == '' and 0 or not find(text, '%s$') and tonumber(text)
  if not weight or weight ~= weight then error(NOT_DOUBLE) end
  local overflows = math.abs(weight) == math.huge and find(text, '%d')
  if overflows or math.abs(weight) < LEAST_NORMAL and find(text, '^[^eEpP]*[1-9]') then error(NOT_DOUBLE) end
  return weight
end

local function compareBytes(a, b)
  for at = 1, math.min(#a, #b) do
    local difference = string.byte(a, at) - string.byte(b, at)
    if difference ~= 0 then return difference end
  end
  return #a - #b
end

-- Returns the elements' indexes in their new order. A missing weight is 0, or with ALPHA comes before any text.
local function orderOf(elements, options)
  local weights, order = {}, {}
  for index, element in ipairs(elements) do
    local text = not options.by and element or options.by and lookUp(options.by, element)
    text = text and upToZero(text)
    if not options.isAlpha then text = weightOf(text or '') end
    weights[index], order[index] = text, index
  end
  local function compare(i, j)
    local a, b = weights[i], weights[j]
    if a == b then return options.isAlpha and 0 or compareBytes(elements[i], elements[j]) end
    if not a or not b then return a and 1 or -1 end
    return a < b and -1 or b < a and 1 or 0
  end
  local sign = options.isDescending and -1 or 1
  table.sort(order, function(i, j)
    local difference = sign * compare(i, j)
    return difference < 0 or difference == 0 and i < j
  end)
  return order
end

-- Whether a pattern can make the name of a key in a namespace.
local function mayReachNamespace(pattern)
  for _, namespace in ipairs(pattern and pattern.before and namespaces.list or {}) do
    local shared = math.min(#pattern.before, #namespace.prefix)
    if sub(pattern.before, 1, shared) == sub(namespace.prefix, 1, shared) then return true end
  end
  return pattern and pattern.before and (pattern.before == '' or string.byte(pattern.before) == 255)
end

function sort.SORT_RO(argv)
  if #argv > calls.PART then errors.refuse('SORT with a pattern takes at most 4000 words') end
  local source = argv[2]
  local form, found, kind = locate(source)
  if form == 'none' then return calls.native(argv) end
  local verdict = members.runOn(names.scratch(names.placeOf(source)), argv)
  if errors.isError(verdict) then return verdict end
  if kind ~= 'list' and kind ~= 'set' and kind ~= 'zset' then return errors.WRONGTYPE end
  local options = optionsOf(argv)
  local mayMeetPacked = form ~= 'plain' or mayReachNamespace(options.by)
  for _, pattern in ipairs(options.gets) do mayMeetPacked = mayMeetPacked or mayReachNamespace(pattern) end
  if not mayMeetPacked then return calls.native(argv) end

  -- Redis gives a script the members of a set in a fixed order.
  if options.keepsOrder and kind == 'set' and context.answersScript then
    options.keepsOrder, options.by, options.isAlpha = false, nil, true
  end
  local elements, reply = elementsOf(source, form, found, kind), {}
  local order = not options.keepsOrder and orderOf(elements, options)
  local isReversed = options.isDescending and kind ~= 'set'
  for rank = options.offset + 1, math.min(#elements, options.count < 0 and math.huge or options.offset + options.count) do
    local element = elements[order and order[rank] or isReversed and #elements + 1 - rank or rank]
    if not options.gets[1] then reply[#reply + 1] = element end
    for _, pattern in ipairs(options.gets) do reply[#reply + 1] = lookUp(pattern, element) or false end
  end
  return reply
end

return sort
