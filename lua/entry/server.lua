-- What a proxy finds out about the server before it joins the roster. src/engine/known-server.ts is the other side.
local clock = require('common.clock')
local errors = require('common.errors')
local numbers = require('common.numbers')

local server = {}

local runId

-- Names this Redis process. The library's memory ends with the process, so one look is enough. Where a server hides
-- its run_id, the time of that look stands in.
function server.runId()
  if not runId then
    local info = redis.pcall('INFO', 'server')
    runId = type(info) == 'string' and string.match(info, '\nrun_id:(%w+)') or numbers.decimal(clock.now())
  end
  return runId
end

-- { commands = { { name, words } } }: which process this is, and the names of the commands that the caller's functions
-- cannot run here.
function server.identify(request)
  -- Some servers have INFO, but not for scripts.
  local missing = type(redis.pcall('INFO', 'server')) == 'string' and {} or { 'INFO (inside functions)' }
  for _, command in ipairs(request.commands) do
    local _, isAllowed = pcall(redis.acl_check_cmd, unpack(command.words))
    if isAllowed ~= true then missing[#missing + 1] = command.name end
  end
  return { runId = server.runId(), missing = missing }
end

-- Grows a key one step at a time, and returns the last size at which Redis kept it in the `compact` encoding.
local function largestCompact(key, most, compact, grow)
  local size = 0
  repeat
    size = size + 1
    grow(size)
  until size > most or redis.call('OBJECT', 'ENCODING', key) ~= compact
  redis.call('DEL', key)
  return size - 1
end

-- { key }: finds the encoding limits of a server whose CONFIG is disabled, with a key that no client can name.
function server.probe(request)
  local key = request.key
  if errors.isError(redis.pcall('OBJECT', 'ENCODING', key)) then return {} end
  return {
    entries = largestCompact(key, 512, 'listpack', function(size) redis.call('HSET', key, size, '') end),
    value = largestCompact(key, 255, 'listpack', function(size) redis.call('HSET', key, '', string.rep('x', size)) end),
    integers = largestCompact(key, 512, 'intset', function(size) redis.call('SADD', key, size) end),
  }
end

return server
