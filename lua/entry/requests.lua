-- Small calls that proxies make for themselves.
local errors = require('common.errors')
local roster = require('entry.roster')
local tickets = require('entry.tickets')

local requests = {}

local MAX_RELEASED_KEYS = 2048

-- { tickets }: gives back their pins, and says whether some are left for another call.
function requests.release(request)
  local left = MAX_RELEASED_KEYS
  for _, ticket in ipairs(request.tickets) do left = left - tickets.release(roster.caller, ticket, left) end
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

return requests
