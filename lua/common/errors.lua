-- Error replies: Redis's own, and how the engine raises and catches them.
local errors = {
  WRONGTYPE = { err = 'WRONGTYPE Operation against a key holding the wrong kind of value' },
  SYNTAX = { err = 'ERR syntax error' },
  NOT_INTEGER = { err = 'ERR value is not an integer or out of range' },
  LOST_MANIFEST = { err = 'ERR Shardlet: the manifest that this key needs is missing or damaged; run shardlet verify' },
  LOST_PART = { err = 'ERR Shardlet: a part of this key is missing; run shardlet verify' },
  -- Set whenever errors.attempt catches one. storage.stores clears it.
  wasCaught = false,
}

function errors.isError(reply)
  return type(reply) == 'table' and reply.err ~= nil
end

-- Whether a reply is this error. Redis's pcall hands on only the text of one that was raised.
function errors.is(reply, known)
  return type(reply) == 'table' and reply.err == known.err
end

function errors.refuse(message)
  error({ err = 'ERR Shardlet: ' .. message })
end

-- Raises the error for a caller who may no longer run a command that the engine needs.
function errors.deny(command)
  error({ err = "NOPERM Shardlet: this user has no permissions to run the '" .. string.lower(command) .. "' command" })
end

-- For the last step of some work, which nothing later would make up for: it is tried again before its error is raised.
function errors.twice(run, ...)
  if not pcall(run, ...) then run(...) end
end

-- Returns what a function does, or nothing if it raises this one error.
function errors.ignoring(known, run, ...)
  local succeeded, first, second, third = pcall(run, ...)
  if succeeded then return first, second, third end
  if first ~= known.err and not errors.is(first, known) then error(first, 0) end
end

-- Runs a function, and returns an error that it raises as a reply.
function errors.attempt(run, ...)
  local succeeded, result = pcall(run, ...)
  if succeeded then return result end
  errors.wasCaught = true
  if type(result) == 'table' then return result end
  return { err = string.find(result, '^[%u-]+ ') and result or 'ERR Shardlet: ' .. result }
end

return errors
