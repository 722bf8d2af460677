-- Runs ahead of a client's function library as it loads, and registers a hidden twin beside each of its functions.
-- Proxies call the twin, which takes their argument and runs under lua/scripts/prelude.lua. A library that is loaded
-- anew has no twins, so a proxy cannot run it unwrapped by mistake. While a library loads, `redis` is the only global.
--   prefix       What a twin's name starts with.
--   isClustered  Whether the server is a Cluster's.
--   loading      What the library is to have for `redis` as it loads, all but register_function.
--   bind         Takes the prelude's first three arguments, and returns what the prelude does.
-- It returns a function that takes `use`, by which it gives the library's code its `redis` and other globals.
local prefix, isClustered, loading, bind = ...
local use

-- Redis's error for a missing twin makes the proxy call again, so a function must not seem to give it.
local NOT_FOUND = 'ERR Function not found'

local function asItWas(callback)
  return function(keys, args)
    use(redis, _G, rawget)
    return callback(keys, args)
  end
end

local function twinOf(callback, keepsToSlot)
  return function(keys, args)
    -- The function may change its table of keys.
    local declared = {}
    for index = 1, #keys do declared[index] = keys[index] end
    local api, finish, ownGlobals = bind(table.remove(args), declared, keepsToSlot)
    use(api, ownGlobals and ownGlobals(), rawget)
    local reply = callback(keys, args)
    if type(reply) == 'table' and rawget(reply, 'err') == NOT_FOUND then reply = { err = prefix .. NOT_FOUND } end
    return finish(reply)
  end
end

function loading.register_function(first, callback)
  local given = callback and { function_name = first, callback = callback } or first
  local flags, twinFlags, keepsToSlot = given.flags or {}, { 'allow-cross-slot-keys' }, isClustered
  for index = 1, #flags do
    twinFlags[index + 1], keepsToSlot = flags[index], keepsToSlot and flags[index]:lower() ~= twinFlags[1]
  end
  redis.register_function({
    function_name = given.function_name, description = given.description, flags = flags, callback = asItWas(given.callback),
  })
  redis.register_function({
    function_name = prefix .. given.function_name, flags = twinFlags, callback = twinOf(given.callback, keepsToSlot),
  })
end

return function(given)
  use = given
  use(loading)
end
