-- The commands that take elements from one of several lists, or move one between two. Any of those may have segments.
-- The blocking forms never block here: if they find nothing, the proxy has Redis run them.
local calls = require('common.calls')
local ends = require('storage.list_ends')
local errors = require('common.errors')
local events = require('storage.events')
local segmented = require('commands.segmented')

local call = redis.call
local pops = {}

local IS_LEFT = { LEFT = true, RIGHT = false }

-- Returns { key, exists, store }. Raises Redis's error for another type.
local function open(key)
  local kind, store = segmented.locate(key, 'list', true)
  if kind ~= 'list' and kind ~= 'none' then error(errors.WRONGTYPE) end
  return { key = key, store = store, exists = kind == 'list' }
end

-- The key and the elements that were popped from the first of the keys that exists, or nothing.
local function popFirst(argv, first, last, fromLeft, count)
  for at = first, last do
    local list = open(argv[at])
    if list.store then
      local popped = ends.pop(list.store, fromLeft, tonumber(count))
      segmented.written(list.store, fromLeft and 'lpop' or 'rpop')
      return list.key, popped
    end
    if list.exists then return list.key, call(fromLeft and 'LPOP' or 'RPOP', list.key, count) end
  end
end

pops.BLPOP, pops.BRPOP = segmented.blockingPop(popFirst, true), segmented.blockingPop(popFirst, false)

pops.LMPOP, pops.BLMPOP = segmented.multiPops('LMPOP', function(argv, first, last, side, count)
  local key, popped = popFirst(argv, first, last, IS_LEFT[side], count)
  return key and { key, popped } or false
end)

local function popOne(list, fromLeft)
  if list.store then return ends.pop(list.store, fromLeft, 1) end
  return call(fromLeft and 'LPOP' or 'RPOP', list.key)
end

-- The element is pushed before it is popped, so that no failure can lose it.
local function move(source, destination, fromLeft, toLeft)
  local element = source.store and ends.peek(source.store, fromLeft) or call('LINDEX', source.key, fromLeft and '0' or '-1')
  local pushing, popping = toLeft and 'lpush' or 'rpush', fromLeft and 'lpop' or 'rpop'
  -- Without this right, the push could not be undone.
  local undoing = toLeft and 'LPOP' or 'RPOP'
  if not redis.acl_check_cmd(undoing, destination.key) then errors.deny(undoing) end
  if destination.store then
    ends.push(destination.store, toLeft, { element }, 1)
    events.raise(destination.key, pushing, 'l')
  else
    call(pushing, destination.key, element)
  end
  local failure = errors.attempt(popOne, source, fromLeft)
  if errors.isError(failure) then
    errors.attempt(popOne, destination, toLeft)
    return failure
  end
  if destination.store and destination.store ~= source.store then segmented.written(destination.store) end
  if source.store then segmented.written(source.store, popping) end
  return element
end

function pops.LMOVE(argv)
  local fromLeft, toLeft = IS_LEFT[segmented.option(argv[4])], IS_LEFT[segmented.option(argv[5])]
  if fromLeft == nil or toLeft == nil then return errors.SYNTAX end
  local source = open(argv[2])
  if not source.exists then return false end
  local destination = open(argv[3])
  if source.store or destination.store then return move(source, destination, fromLeft, toLeft) end
  return calls.native({ 'LMOVE', argv[2], argv[3], argv[4], argv[5] })
end

function pops.RPOPLPUSH(argv)
  return pops.LMOVE({ 'LMOVE', argv[2], argv[3], 'RIGHT', 'LEFT' })
end

function pops.BLMOVE(argv)
  return segmented.faultInBlocking(argv, 2, 3) or pops.LMOVE(argv)
end

function pops.BRPOPLPUSH(argv)
  return segmented.faultInBlocking(argv, 2, 3) or pops.RPOPLPUSH(argv)
end

return pops
