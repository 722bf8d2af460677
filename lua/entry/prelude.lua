-- Runs ahead of a client's script and gives it a `redis` whose calls see logical keys. It runs on every call, so
-- it does little: a command on one key that is pinned, or in no namespace, goes straight to Redis. Only another
-- makes it call `engine()`, which the bundler defines, for the modules. All of this runs as the client.
-- It takes the proxy's argument: what the roster last said, and ` <database> <d|b><r|u|w>`. `d` if the declared keys
-- are all plain, `b` if some may be big, `r` for a restricted user, and `w` if it can wait for a big key to be unpacked.
local real, shadow, prefixes = redis, nil, nil
local told = ...

-- The keys that are known to be plain or absent.
local plain = {}
for index = 1, string.byte(told, -2) == 100 and #KEYS or 0 do plain[KEYS[index]] = true end

-- A script that can wait has to know whether it has written, so the engine sees all of its calls.
local function isDirect(name, key, more)
  if type(name) ~= 'string' or string.byte(told, -1) == 119 or shadow and shadow.hasGivenUp then return false end
  name = ' ' .. string.upper(name) .. ' '
  if not string.find(more == nil and ON_TWO_WORDS or ON_ONE_KEY, name, 1, true) then return false end
  -- So long a cursor may be one that the engine gave while the key was packed.
  if (name == ' HSCAN ' or name == ' SSCAN ') and #tostring(more) >= 10 then return false end
  if plain[key] or key == nil then return true end
  if type(key) ~= 'string' or string.byte(key) == 255 then return false end
  prefixes = prefixes or select(2, cmsgpack.unpack_one(told))
  for index = 1, #prefixes do
    if string.sub(key, 1, #prefixes[index]) == prefixes[index] then return false end
  end
  return true
end

local function opened()
  shadow = shadow or engine()('entry.shadow')(told, plain)
  return shadow
end

-- A big collection is in many keys, so the script must not start while they are being migrated.
if string.byte(told, -2) == 98 then opened().checkSlot(KEYS[1]) end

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

-- The script's own of the globals that could get round all this: by hiding that the script has given up and must be
-- run again, or by reaching Redis's own `redis`.
local function ownGlobals()
  local function checked(...)
    if shadow then shadow.unlessGivenUp() end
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
    return environment == _G and own._G or environment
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
    if shadow then shadow.unlessGivenUp() end
    if not isValid then return nil, problem end
    return own.loadstring(table.concat(pieces), chunkName or '=(load)')
  end
  return own
end

return api, ownGlobals
