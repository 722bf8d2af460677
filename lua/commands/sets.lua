-- Set commands.
local calls = require('common.calls')
local collections = require('storage.collections')
local drafts = require('storage.drafts')
local errors = require('common.errors')
local keys = require('storage.keys')
local listeners = require('listeners')
local listings = require('commands.listings')
local members = require('commands.members')
local moves = require('storage.moves')
local names = require('storage.names')
local namespaces = require('namespaces')
local numbers = require('common.numbers')
local remainders = require('storage.remainders')
local walk = require('storage.walk')

local call, get = redis.call, members.get
local sets = {}

local function define(name, role, run)
  sets[name] = members.command('set', role, run)
end

define('SISMEMBER', 'read', function(store, argv, hash) return get(store, argv[3], hash) and 1 or 0 end)
define('SMISMEMBER', 'read', members.getAll)
define('SCARD', 'read', collections.size)
define('SMEMBERS', 'read', function(store) return listings.reply(store, true) end)
define('SREM', 'write', members.removeAll)

function sets.SSCAN(argv, namespace) return listings.scan('set', argv, namespace) end

define('SADD', 'add', function(store, argv, hashes)
  local added = members.putAll(store, argv, hashes)
  return added, added > 0
end)

define('SRANDMEMBER', 'read', function(store, argv)
  local picks, verdict = listings.pickFor(store, argv)
  return verdict or argv[3] and picks or picks[1]
end)

define('SPOP', 'write', function(store, argv)
  local picks, verdict = listings.pickFor(store, argv)
  if verdict then return verdict end
  for _, member in ipairs(picks) do members.remove(store, member) end
  return argv[3] and picks or picks[1], #picks > 0
end)

-- The operands at argv[first..last], each { key, store, exists }; whether any is packed; and
-- whether any is of another type.
local function operandsOf(argv, first, last)
  local operands, anyPacked, anyWrong = {}, false, false
  for index = first, last do
    local form, found = keys.locateUnpacked(argv[index], namespaces.of(argv[index]))
    operands[#operands + 1] = { key = calls.nameFor(argv[index]), store = form == 'head' and found, exists = form ~= 'none' }
    anyPacked = anyPacked or form == 'head'
    anyWrong = anyWrong or form ~= 'none' and keys.typeOf(form, found) ~= 'set'
  end
  return operands, anyPacked, anyWrong
end

local function contains(operand, member)
  if operand.store then return get(operand.store, member) and true end
  return operand.exists and call('SISMEMBER', operand.key, member) == 1
end

local function membersOf(operand)
  return operand.store and listings.all(operand.store, true) or call('SMEMBERS', operand.key)
end

local function change(command, key, member)
  local reply = sets[command]({ command, key, member }, namespaces.of(key))
  if errors.isError(reply) then error(reply) end
end

function sets.SMOVE(argv)
  local operands, anyPacked, anyWrong = operandsOf(argv, 2, 3)
  local source, destination, member = argv[2], argv[3], argv[4]
  if not anyPacked then return calls.native(argv) end
  if anyWrong and operands[1].exists then return errors.WRONGTYPE end
  if not contains(operands[1], member) then return 0 end
  if source == destination then return 1 end
  local isNew = not contains(operands[2], member)
  local function add() change('SADD', destination, member) end
  local function remove() change('SREM', source, member) end
  if not listeners.events then
    moves.run({ write = add, remove = remove, undo = isNew and function() change('SREM', destination, member) end,
      isOldThere = function() return contains(operandsOf(argv, 2, 2)[1], member) end })
  else
    -- Subscribers must hear of the removal first. So the member is put back if it cannot be added.
    moves.run({ write = remove, remove = add, undo = function() change('SADD', source, member) end })
  end
  return 1
end

-- The first operand's members that are in all of the others, or in none of them.
local function filter(operands, wanted, limit)
  local result, first = {}, operands[1]
  local function consider(member)
    local index = 2
    while operands[index] and contains(operands[index], member) == wanted do index = index + 1 end
    if not operands[index] and #result ~= limit then result[#result + 1] = member end
  end
  -- Step by step, so that a limit bounds the work.
  local part, position = first.store and 0, 0
  while part and #result ~= limit do part, position = walk.step(first.store, part, position, false, consider) end
  if first.store and not remainders.exists(first.store) then return result end
  local cursor, seen = '0', {}
  while cursor and #result ~= limit do
    local page = call('SSCAN', first.store and first.store.remainder or first.key, cursor, 'COUNT', 256)
    for _, member in ipairs(page[2]) do
      if not seen[member] then consider(member) end
      seen[member] = true
    end
    cursor = page[1] ~= '0' and page[1]
  end
  return result
end

local function intersect(operands, limit)
  for _, operand in ipairs(operands) do
    operand.size = operand.store and collections.size(operand.store) or call('SCARD', operand.key)
  end
  table.sort(operands, function(a, b) return a.size < b.size end)
  return filter(operands, true, limit)
end

local function unite(operands)
  local result, seen = {}, {}
  for _, operand in ipairs(operands) do
    for _, member in ipairs(membersOf(operand)) do
      if not seen[member] then result[#result + 1], seen[member] = member, true end
    end
  end
  return result
end

local function combine(argv, first, last, run)
  local operands, anyPacked, anyWrong = operandsOf(argv, first, last)
  if not anyPacked then return calls.native(argv) end
  return anyWrong and errors.WRONGTYPE or run(operands)
end

local function combineAndStore(argv, run)
  local destination, namespace = argv[2], namespaces.of(argv[2])
  -- Only Redis can raise this command's event.
  for index = 3, listeners.events and #argv or 0 do keys.unpack(argv[index]) end
  local operands, anyPacked, anyWrong = operandsOf(argv, 3, #argv)
  if not anyPacked then return keys.runNative(argv, namespace) end
  if anyWrong then return errors.WRONGTYPE end
  local result = run(operands)
  local form, found = keys.locateUnpacked(destination, namespace)
  drafts.replace(destination, names.placeOf(destination), function(draft) calls.callWith('SADD', draft, result) end)
  if form == 'head' then collections.reviewHead(found) end
  return #result
end

local function subtract(operands) return filter(operands, false) end

for name, run in pairs({ SINTER = intersect, SUNION = unite, SDIFF = subtract }) do
  sets[name] = function(argv) return combine(argv, 2, #argv, run) end
  sets[name .. 'STORE'] = function(argv) return combineAndStore(argv, run) end
end

function sets.SINTERCARD(argv)
  local count, limit = numbers.integer(argv[2]) or 0, 0
  if count < 1 or count > #argv - 2 then return calls.native(argv) end
  for at = count + 3, #argv, 2 do
    limit = string.upper(argv[at]) == 'LIMIT' and numbers.integer(argv[at + 1])
    if not limit or limit < 0 then return calls.native(argv) end
  end
  return combine(argv, 3, count + 2, function(operands) return #intersect(operands, limit > 0 and limit or nil) end)
end

return sets
