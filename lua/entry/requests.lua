-- Requests that proxies make for themselves. Each takes a table and returns one.
local errors = require('common.errors')
local roster = require('entry.roster')

local requests = {}

local MAX_RELEASED_KEYS = 2048

-- { tickets }: says whether some of their keys are left for another call.
function requests.release(request)
  local left = MAX_RELEASED_KEYS
  for _, ticket in ipairs(request.tickets) do left = left - roster.release(roster.caller, ticket, left) end
  return { hasMore = left <= 0 }
end

-- Has every member give up the pins that it keeps for busy keys. Returns the era that they will then report.
function requests.dropPins()
  roster.pinEra = roster.pinEra + 1
  return { era = roster.pinEra }
end

-- { key }: a write that leaves nothing. WAIT on the same connection then covers all earlier writes.
function requests.touch(request)
  redis.call('SET', request.key, '')
  redis.call('DEL', request.key)
end

-- { index }: whether SELECT would take this database. Any other failure is raised, and not taken for a no.
function requests.hasDatabase(request)
  local reply = redis.pcall('SELECT', request.index)
  if not errors.isError(reply) then return { exists = true } end
  if string.find(reply.err, 'out of range') or string.find(reply.err, 'cluster mode') then return { exists = false } end
  error(reply)
end

-- { commands = { { name, words } } }: the names of those that the caller's functions cannot run here.
function requests.missing(request)
  -- Some servers have INFO, but not for scripts.
  local missing = type(redis.pcall('INFO', 'server')) == 'string' and {} or { 'INFO (inside functions)' }
  for _, command in ipairs(request.commands) do
    if select(2, pcall(redis.acl_check_cmd, unpack(command.words))) ~= true then missing[#missing + 1] = command.name end
  end
  return { missing = missing }
end

-- Finds the encoding limits of a server whose CONFIG is disabled, by growing a key until it converts.
function requests.probe(request)
  local scratch = request.key
  if errors.isError(redis.pcall('OBJECT', 'ENCODING', scratch)) then return {} end
  local function largest(most, compact, grow)
    local size = 0
    repeat
      size = size + 1
      grow(size)
    until size > most or redis.call('OBJECT', 'ENCODING', scratch) ~= compact
    redis.call('DEL', scratch)
    return size - 1
  end
  return {
    entries = largest(512, 'listpack', function(size) redis.call('HSET', scratch, size, '') end),
    value = largest(255, 'listpack', function(size) redis.call('HSET', scratch, '', string.rep('x', size)) end),
    integers = largest(512, 'intset', function(size) redis.call('SADD', scratch, size) end),
  }
end

return requests
