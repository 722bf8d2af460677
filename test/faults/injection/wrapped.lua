-- Stands in for `redis` in every module of the engine. It lists the calls that are made, and fails the chosen ones.
local wrapped = {
  -- The names of the commands so far, while a list is wanted.
  trace = nil,
  -- The number of the one call to fail, or the name of a command that is denied as an ACL would deny it.
  fault = nil,
  -- What TIME answers, so that each try makes the same names and stamps.
  time = nil,
}

local function answerFor(name)
  local trace = wrapped.trace
  if not trace then return nil end
  trace[#trace + 1] = name
  if wrapped.fault == #trace or wrapped.fault == name then return { err = 'ERR injected failure' } end
  return name == 'TIME' and wrapped.time
end

wrapped.redis = setmetatable({
  call = function(...)
    local answer = answerFor((...))
    if answer and answer.err then error(answer) end
    return answer or redis.call(...)
  end,
  pcall = function(...) return answerFor((...)) or redis.pcall(...) end,
  acl_check_cmd = function(...) return wrapped.fault ~= (...) and redis.acl_check_cmd(...) end,
}, { __index = function(_, name) return redis[name] end })

return wrapped
