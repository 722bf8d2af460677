-- A key that takes several commands to write must not be seen half written if one of them fails. So it is written
-- under another name, the draft, and one RENAME puts it in its place.
local errors = require('common.errors')
local names = require('storage.names')

local call = redis.call
local drafts = {}

-- Returns run(draft, ...), where `draft` is the name of an empty key in the place. What is left in it is deleted.
function drafts.use(place, run, ...)
  local draft = names.draft(place)
  call('DEL', draft)
  local succeeded, result = pcall(run, draft, ...)
  errors.twice(call, 'DEL', draft)
  if not succeeded then error(result, 0) end
  return result
end

-- Gives a key what `source` has, with its expiry. If the source is empty or has just expired, the key is deleted.
function drafts.publish(source, key)
  local reply = redis.pcall('RENAME', source, key)
  if not errors.isError(reply) then return end
  if call('EXISTS', source) == 1 then error(reply) end
  call('DEL', key)
end

-- Replaces a key, wholly or not at all, with what write(draft, ...) puts in the draft. If it raises an error, the key
-- is as it was.
function drafts.replace(key, place, write, ...)
  local draft = names.draft(place)
  call('DEL', draft)
  local succeeded, failure = pcall(write, draft, ...)
  if succeeded then succeeded, failure = pcall(drafts.publish, draft, key) end
  if succeeded then return end
  redis.pcall('DEL', draft)
  error(failure, 0)
end

return drafts
