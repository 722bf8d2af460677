-- The commands that look for an element in a list that has segments. They go from one end, and only as far as they must.
local cutting = require('storage.cutting')
local directory = require('storage.directory')
local errors = require('common.errors')
local impatience = require('commands.impatience')
local numbers = require('common.numbers')
local segmented = require('commands.segmented')
local segments = require('storage.segments')

local call, decimal = redis.call, numbers.decimal
local searches = {}

-- The offsets of up to `most` matches in a segment, among the `reach` entries from its start, or from its end if `step`
-- is -1.
local function matchesIn(store, segment, element, step, most, reach)
  most, reach = math.min(most, segment.count), math.min(reach, segment.count)
  if segments.isPlain(store, segment.id) then
    return call('LPOS', segment.key, element, 'RANK', decimal(step), 'COUNT', decimal(most), 'MAXLEN', decimal(reach))
  end
  local items, offsets = segments.itemsOf(store, segment), {}
  local first = step > 0 and 1 or #items
  for at = first, first + step * (reach - 1), step do
    if items[at] == element and #offsets < most then offsets[#offsets + 1] = at - 1 end
  end
  return offsets
end

-- The same for the whole list, as ranks.
local function matches(store, element, step, most, reach)
  local total, ranks, passed = store.state.count, {}, 0
  while passed < math.min(reach, total) and #ranks < most do
    local segment = directory.at(store, step > 0 and passed or total - 1 - passed)
    local start = step > 0 and passed or total - passed - segment.count
    for _, offset in ipairs(matchesIn(store, segment, element, step, most - #ranks, reach - passed)) do
      ranks[#ranks + 1] = start + offset
    end
    passed = passed + segment.count
  end
  return ranks
end

local function unlimitedIfZero(count)
  return count == 0 and math.huge or count
end

searches.LPOS = segmented.command('list', false, function(store, argv)
  local fault, options = argv[4] and segmented.faultIn(argv, 2, 2), { RANK = 1, MAXLEN = 0 }
  if fault then return fault end
  for at = 4, #argv, 2 do options[segmented.option(argv[at])] = tonumber(argv[at + 1]) end
  local skipped, wanted = math.abs(options.RANK) - 1, unlimitedIfZero(options.COUNT or 1)
  local ranks = matches(store, argv[3], options.RANK > 0 and 1 or -1, skipped + wanted, unlimitedIfZero(options.MAXLEN))
  local reply = {}
  for at = skipped + 1, #ranks do reply[#reply + 1] = ranks[at] end
  return options.COUNT and reply or reply[1] or false
end)

searches.LINSERT = segmented.command('list', true, function(store, argv)
  local fault = segmented.faultIn(argv, 2, 2)
  local rank = not fault and matches(store, argv[4], 1, 1, math.huge)[1]
  if not rank then return fault or -1 end
  impatience.commit()
  local segment = directory.at(store, rank)
  call('LINSERT', segments.thaw(store, segment), argv[3], argv[4], argv[5])
  if segments.count(store, segment, 1) then cutting.balance(store, segment) end
  local length = store.state.count
  segmented.written(store, 'linsert')
  return length
end)

searches.LREM = segmented.command('list', true, function(store, argv)
  local count, element, state = numbers.integer(argv[3]), argv[4], store.state
  local fault = (not count or count < -2 ^ 53) and segmented.faultIn(argv, 2, 2)
  if fault or not count then return fault or errors.NOT_INTEGER end
  local step, most, removed, passed = count < 0 and -1 or 1, unlimitedIfZero(math.abs(count)), 0, 0
  impatience.commit(matches, store, element, step, most, math.huge)
  while passed < state.count and removed < most do
    -- After a merge, the segment may start among the entries that were passed. Those have no match.
    local segment, offset = directory.at(store, step > 0 and passed or state.count - 1 - passed)
    local ahead, gone = step > 0 and segment.count - offset or offset + 1, 0
    if segments.isPlain(store, segment.id) or matchesIn(store, segment, element, step, 1, math.huge)[1] then
      gone = call('LREM', segments.thaw(store, segment), decimal(step * math.min(most - removed, segment.count)), element)
      if segments.count(store, segment, -gone) then cutting.balance(store, segment) end
    end
    removed, passed = removed + gone, passed + ahead - gone
  end
  if removed > 0 then segmented.written(store, 'lrem') end
  return removed
end)

return searches
