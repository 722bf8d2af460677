-- Commands that Redis runs itself, even on a big key. There they can only fail, which is no reason to unpack it.
local calls = require('common.calls')
local context = require('context')
local errors = require('common.errors')
local exemptions = require('commands.exemptions')
local keys = require('storage.keys')
local namespaces = require('namespaces')

local natives = {}

-- Only a counter gets so large that Lua rounds it. The proxy turns its text into an integer reply.
local function exactly(argv)
  local reply = calls.native(argv)
  if type(reply) ~= 'number' or math.abs(reply) < 2 ^ 53 or context.answersScript then return reply end
  return argv[1] == 'HINCRBY' and redis.call('HGET', argv[2], argv[3]) or redis.call('GET', argv[2])
end

-- A transaction's write on plain keys, whose name comes after `=`: see src/router/transactions/carried.ts.
function natives.carried(argv)
  argv[1] = string.sub(argv[1], 2)
  return exactly(argv)
end

for name in string.gmatch('XADD XLEN XDEL XTRIM XACK', '%u+') do
  natives[name] = function(argv, namespace)
    local form, found = keys.locateUnpacked(argv[2], namespace)
    return form == 'head' and exemptions.failureOn(argv, argv[2], found) or calls.native(argv)
  end
end

-- Commands that need a string of a certain form. `failureOn(argv, key, store)` gives the error for a bitmap of another.
local function define(names, failureOn)
  local function run(argv)
    local failure
    for at = 2, (argv[1] == 'PFCOUNT' or argv[1] == 'PFMERGE') and #argv or 2 do
      local form, found = keys.locateUnpacked(argv[at], namespaces.of(argv[at]))
      if form == 'head' and found.state.kind == 'bitmap' then
        failure = failure or failureOn(argv, argv[at], found)
        if not failure then keys.unpack(argv[at]) end
      end
    end
    local reply = exactly(argv)
    return failure and string.find(reply.err, '^WRONGTYPE') and failure or reply
  end
  for name in string.gmatch(names, '%u+') do natives[name] = run end
end

-- Redis reads no longer text as a number.
local MAX_NUMBER_BYTES = 5120
local function unlessShort(failure)
  return function(_, _, store) return store.state.length > MAX_NUMBER_BYTES and failure end
end

define('INCR DECR INCRBY DECRBY', unlessShort(errors.NOT_INTEGER))
define('INCRBYFLOAT', unlessShort({ err = 'ERR value is not a valid float' }))
define('PFADD PFCOUNT PFMERGE', exemptions.failureOn)

return natives
