-- Runs a client's short script inside the library, where nothing has to be loaded first.
-- src/rewrite/short-scripts.ts says which scripts those are.
local context = require('context')
local namespaces = require('namespaces')
local scripts = require('entry.scripts')
local shadow = require('entry.shadow')

local short = {}

local NO_SCRIPT = { err = 'NOSCRIPT No matching script. Please use EVAL.' }

-- With the handlers loaded, running one of these costs less than finding out whether its key is packed.
local READS = { GET = 2, EXISTS = 2, TTL = 2, PTTL = 2, HGET = 3, HEXISTS = 3, HLEN = 2, SISMEMBER = 3, SCARD = 2 }

local compiled = setmetatable({}, { __mode = 'k' })

local function namespaceOf(word)
  return word and namespaces.of(word)
end

local function functionOf(digest)
  local record = scripts.find({ digest = digest })
  if not record or not record.short then return nil end
  compiled[record] = compiled[record] or loadstring('local redis, KEYS, ARGV = ... ' .. record.short, '@user_script')
  return compiled[record]
end

-- Unlike a script, a function that may write does not even start while Redis is full.
function short.mayRun(digest)
  return functionOf(digest) ~= nil and context.hasRoom()
end

-- Returns { result }, so that the proxy can tell an error that the script returns from a refusal to run it.
function short.run(digest, keys, args)
  local script = functionOf(digest)
  if not script then return NO_SCRIPT end
  context.inScript = true
  return { script(shadow.open(namespaceOf, nil, READS), keys, args) or false }
end

return short
