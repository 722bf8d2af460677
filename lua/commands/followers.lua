-- A command that the proxy has marked with `+` follows another push to the same key in one call. Redis would have served
-- a client that is blocked on the key in between. Such a client has the key pinned plain, and then it has no head.
local context = require('context')
local pinned = require('storage.pinned')

local MUST_COME_ALONE = { err = 'TRYAGAIN Shardlet: a client may be blocked on this key' }

return function(handler, argv, ...)
  local key = argv[2]
  if not context.heads[key] and (pinned.plain[key] or pinned.isIncomplete) then return MUST_COME_ALONE end
  argv[1] = string.sub(argv[1], 2)
  return handler(argv, ...)
end
