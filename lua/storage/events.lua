-- Unpacking makes Redis announce events that no client caused. Two marks on the same channels
-- bracket them, and a proxy drops what lies between the marks.
local context = require('context')
local names = require('storage.names')

local events = {}
local CAUSED = { 'set', 'new', 'expire', 'del', 'rename_from', 'rename_to', 'overwritten', 'type_changed' }

local function mark(key, word)
  redis.pcall('PUBLISH', '__keyspace@' .. context.db .. '__:' .. key, names.PREFIX .. word)
  for _, event in ipairs(CAUSED) do
    redis.pcall('PUBLISH', '__keyevent@' .. context.db .. '__:' .. event, names.PREFIX .. word)
  end
end

function events.muted(key, run)
  if context.events then mark(key, 'mute') end
  local failure = context.attempt(run)
  if context.events then mark(key, 'unmute') end
  if failure then error(failure) end
end

return events
