-- A search through a big list, or a read that needs all of a big sorted set, could keep Redis decoding for seconds. So the
-- proxy sends such a command with `?` before its name if it can send it again. The command then gives up early, before
-- it has written, and the proxy unpacks its keys in slices. src/router/routing/trying.ts is the other half.
local context = require('context')
local errors = require('common.errors')
local segments = require('storage.segments')

local impatience = {}

local MOST_SEGMENTS = 8

-- Returns run(argv, ...). If the command is marked, that is with the mark taken off and with a limit on its decoding.
function impatience.run(run, argv, ...)
  if string.sub(argv[1], 1, 1) ~= '?' then return run(argv, ...) end
  argv[1], context.decodesLeft = string.sub(argv[1], 2), MOST_SEGMENTS
  local reply = errors.attempt(run, argv, ...)
  context.decodesLeft = nil
  return reply
end

-- Call before all the entries of a key that has segments are read.
function impatience.checkWhole(store)
  if context.decodesLeft and store.state.count > MOST_SEGMENTS * store.state.capacity then error(segments.GAVE_UP) end
end

-- Call before a command's first write, after which it cannot give up. If it can until then, look(...) is called first.
function impatience.commit(look, ...)
  if context.decodesLeft and look then look(...) end
  context.decodesLeft = nil
end

function impatience.mayGiveUp()
  return context.decodesLeft ~= nil
end

return impatience
