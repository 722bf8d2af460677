-- Runs ahead of a client's script or function, as the client, and gives it a `redis` whose calls see logical keys.
-- It runs on every call, so it does little: a command on one key that is pinned, or in no namespace, goes straight to
-- Redis. Any other goes to lua/scripts/shadow.lua, for which `engine()`, made by the bundler, loads the modules.
--   told         The proxy's argument, which lua/entry/told.lua describes.
--   declared     The keys of the call.
--   keepsToSlot  On a Cluster, the script's flags confine it to one slot. Its wrapped form is not confined, since the
--                codings are in another slot, so the rule is applied here.
--   hasWritten   Whether it must not be run again: it has written already under the short binding of
--                src/rewrite/scripts/binding.ts, or it is a function whose library keeps state.
local told, declared, keepsToSlot, hasWritten = ...
local real, shadow, prefixes = redis, nil, nil

-- The argument ends with MessagePack's `true` or `false`.
local declaredMayBePacked = string.byte(told, -1) == 195

-- The keys that are known to be plain or absent.
local plain = {}
for index = 1, declaredMayBePacked and 0 or #declared do plain[declared[index]] = true end

local function isOutsideNamespaces(key)
  if type(key) ~= 'string' or string.byte(key) == 255 then return false end
  prefixes = prefixes or select(3, cmsgpack.unpack_limit(told, 2))
  for index = 1, #prefixes do
    if string.sub(key, 1, #prefixes[index]) == prefixes[index] then return false end
  end
  return true
end

-- Whether Redis can run a call as it is.
local function isDirect(name, key, more)
  if type(name) ~= 'string' or shadow and shadow.hasGivenUp then return false end
  name = ' ' .. string.upper(name) .. ' '
  if not string.find(more == nil and ON_TWO_WORDS or ON_ONE_KEY, name, 1, true) then return false end
  -- So long a cursor may be one that the engine gave while the key was packed.
  if (name == ' HSCAN ' or name == ' SSCAN ' or name == ' ZSCAN ') and #tostring(more) >= 10 then return false end
  if not (plain[key] or key == nil or not keepsToSlot and isOutsideNamespaces(key)) then return false end
  hasWritten = hasWritten or string.find(WRITES, name, 1, true)
  return true
end

local function opened()
  shadow = shadow or engine()('scripts.shadow')(told, plain, keepsToSlot, declared)
  shadow.hasWritten = shadow.hasWritten or hasWritten
  return shadow
end

-- A packed key is in several of Redis's, so the script must not start while they are being migrated.
if declaredMayBePacked and declared[1] then opened().checkSlot(declared[1]) end

local function readOnly(members, others)
  return setmetatable({}, {
    __index = setmetatable(members, { __index = others }),
    __newindex = function() error('Attempt to modify a readonly table', 2) end,
  })
end

local api = readOnly({
  call = function(...) return (isDirect(...) and real or opened()).call(...) end,
  pcall = function(...) return (isDirect(...) and real or opened()).pcall(...) end,
  setresp = function(...) return opened().setresp(...) end,
  set_repl = function(...) return opened().set_repl(...) end,
}, real)

local function stopIfGivenUp()
  if shadow then shadow.unlessGivenUp() end
end

-- Stand-ins for the globals by which a script could get round all this: `pcall` could hide that it has given up and
-- must be run again, and `_G` leads to Redis's own `redis`.
local function ownGlobals()
  local function checked(...)
    stopIfGivenUp()
    return ...
  end
  local function guarded(protected)
    return function(...) return checked(protected(...)) end
  end
  local own = { redis = api, server = rawget(_G, 'server') and api, pcall = guarded(pcall), xpcall = guarded(xpcall),
    coroutine = readOnly({ resume = guarded(coroutine.resume) }, coroutine) }
  own._G = readOnly(own, _G)
  -- The stand-ins are empty, so whatever looks past a metatable goes by the table that each stands for.
  local originals = { [api] = real, [own._G] = _G, [own.coroutine] = coroutine }
  function own.rawget(...)
    local subject, key = ...
    if not originals[subject] then return rawget(...) end
    return rawget(originals[subject], key) and subject[key]
  end
  function own.next(subject, key)
    if not originals[subject] then return next(subject, key) end
    key = next(originals[subject], key)
    return key, key and subject[key]
  end
  function own.pairs(subject)
    if originals[subject] then return own.next, subject, nil end
    return pairs(subject)
  end
  for _, name in ipairs({ 'rawset', 'getmetatable', 'setmetatable' }) do
    own[name] = function(subject, ...) return _G[name](originals[subject] or subject, ...) end
  end
  function own.getfenv(of)
    local environment = getfenv(of == nil and 2 or type(of) == 'number' and of > 0 and of + 1 or of)
    -- A function's environment is not `_G` itself, but leads to it.
    return (environment == _G or environment == getfenv(1)) and own._G or environment
  end
  function own.loadstring(code, chunkName)
    local isValid, problem = loadstring(code, chunkName)
    if not isValid then return nil, problem end
    local names, values = {}, {}
    for name, value in pairs(own) do names[#names + 1], values[#names + 1] = name, value end
    local start = 'local ' .. table.concat(names, ', ') .. ' = ... return function(...) '
    return loadstring(start .. code .. '\nend', chunkName or code)(unpack(values))
  end
  function own.load(read, chunkName)
    if type(read) ~= 'function' then return load(read) end
    local pieces = {}
    local isValid, problem = load(function()
      local piece = read()
      pieces[#pieces + 1] = piece
      return piece
    end, chunkName)
    stopIfGivenUp()
    if not isValid then return nil, problem end
    return own.loadstring(table.concat(pieces), chunkName or '=(load)')
  end
  return own
end

-- Takes the script's reply when it has ended, and returns the one to send. An error goes in the envelope of shadow.finish,
-- so that the proxy cannot take it for Redis's word that the script has not run.
local function finish(reply)
  if shadow then reply = opened().finish(reply) end
  if type(reply) == 'table' and rawget(reply, 'err') then return { { ok = 'SHARDLET-DECODED' }, {}, reply } end
  return reply
end

return api, finish, ownGlobals, stopIfGivenUp
