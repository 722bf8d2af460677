-- Runs ahead of a client's function library as it loads, and registers a hidden twin beside each of its functions.
-- Proxies call the twin, which takes their argument and runs under lua/scripts/prelude.lua. A library that is loaded
-- anew has no twins, so a proxy cannot run it unwrapped by mistake. While a library loads, `redis` is the only global.
--   prefix       What a twin's name starts with.
--   isClustered  Whether the server is a Cluster's.
--   loading      What the library is to have for `redis` as it loads, all but register_function.
--   spellings    How the library's text spells the options of register_function, which Redis takes in any case.
--   bind         Takes the prelude's first three arguments, and returns what the prelude does.
-- It returns a function that takes `use`, by which it gives the library's code its `redis` and other globals.
local prefix, isClustered, loading, spellings, bind = ...
local use

local function twinOf(callback, keepsToSlot)
  return function(keys, args)
    -- The function may change its table of keys.
    local declared = {}
    for index = 1, #keys do declared[index] = keys[index] end
    local api, finish, ownGlobals = bind(table.remove(args), declared, keepsToSlot)
    use(api, ownGlobals and ownGlobals(), rawget)
    return finish((callback(keys, args)))
  end
end

-- What runs under the function's own name. A user whose ACL names functions may not call the twin, so for that user a
-- proxy calls this, with the prefix before its own argument. The reply then says that the prelude has run.
local function underOwnName(callback, twin)
  return function(keys, args)
    if args[#args - 1] == prefix then
      table.remove(args, #args - 1)
      return { { ok = prefix }, (twin(keys, args)) }
    end
    use(redis, _G, rawget)
    return callback(keys, args)
  end
end

function loading.register_function(first, callback)
  local given = { function_name = callback and first, callback = callback }
  for index = 1, callback and 0 or #spellings do
    local option = spellings[index]:lower()
    given[option] = first[spellings[index]] or given[option]
  end
  local flags, twinFlags, keepsToSlot = given.flags or {}, { 'allow-cross-slot-keys' }, isClustered
  for index = 1, #flags do
    twinFlags[index + 1], keepsToSlot = flags[index], keepsToSlot and flags[index]:lower() ~= twinFlags[1]
  end
  local twin = twinOf(given.callback, keepsToSlot)
  redis.register_function({
    function_name = given.function_name, description = given.description, flags = flags,
    callback = underOwnName(given.callback, twin),
  })
  redis.register_function({ function_name = prefix .. given.function_name, flags = twinFlags, callback = twin })
end

return function(given)
  use = given
  use(loading)
end
