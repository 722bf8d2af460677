-- The source of each client's script, by its digest, so that one proxy can run what another loaded. Redis gives no
-- source out. Like Redis's script cache, this is in memory only.
local clock = require('common.clock')
local listeners = require('listeners')

local scripts = { era = 0 }

-- Two generations of sources. When the newer is full, the older is dropped.
local function newCache(mostScripts)
  return { newer = {}, older = {}, count = 0, bytes = 0, mostScripts = mostScripts }
end

local MAX_BYTES, BYTES_A_SCRIPT = 16 * 2 ^ 20, 150
-- Newer servers keep only the last 500 scripts that came with EVAL.
local MAX_EVICTABLE = 500
local lasting, evictable = newCache(math.huge), newCache(MAX_EVICTABLE)
-- The digests of the scripts that have a prelude of their own.
local promoted, promotedCount = {}, 0

local function put(cache, digest, source)
  if cache.newer[digest] then return end
  if cache.count == cache.mostScripts or cache.bytes > MAX_BYTES then
    cache.newer, cache.older, cache.count, cache.bytes = {}, cache.newer, 0, 0
  end
  cache.newer[digest], cache.count, cache.bytes = source, cache.count + 1, cache.bytes + #source + BYTES_A_SCRIPT
end

-- { digest, source, isEvictable }: records a script, unless it does not compile.
function scripts.add(request)
  if not loadstring((string.gsub(request.source, '^#![^\n]*\n', '\n'))) then return { era = scripts.era } end
  put(request.isEvictable and evictable or lasting, request.digest, request.source)
  return { era = scripts.era, isKnown = true, isPromoted = promoted[request.digest] }
end

-- { digest }
function scripts.find(request)
  local digest = request.digest
  local source = lasting.newer[digest] or lasting.older[digest] or evictable.newer[digest] or evictable.older[digest]
  return { era = scripts.era, isKnown = source ~= nil, isPromoted = promoted[digest], source = source }
end

-- { digest, most }: lets a script have a prelude of its own, unless `most` others have one.
function scripts.promote(request)
  if not promoted[request.digest] and promotedCount < request.most then
    promoted[request.digest], promotedCount = true, promotedCount + 1
  end
  return { isPromoted = promoted[request.digest] }
end

-- Proxies drop their copies when they see a new era.
function scripts.flush()
  lasting, evictable = newCache(math.huge), newCache(MAX_EVICTABLE)
  promoted, promotedCount, scripts.era = {}, 0, scripts.era + 1
end

-- { forMs }: for so long, scripts may run whose user cannot publish the marks of events.noteMove.
function scripts.expectUnmarkedWrites(request)
  listeners.unmarkedUntil = clock.now() + request.forMs
end

-- By id, the changes of clients' function libraries that are under way.
local changes = {}

-- { id, isWrapping, forMs }: a proxy reads a library before it wraps it, so no other change may come between the two.
-- Clients' changes need not wait for each other. The turn ends by itself, in case its proxy is killed.
function scripts.beginLibraryChange(request)
  for id, change in pairs(changes) do
    if change.endsAt < clock.now() then
      changes[id] = nil
    elseif change.isWrapping or request.isWrapping then
      return { mustWait = true }
    end
  end
  changes[request.id] = { isWrapping = request.isWrapping, endsAt = clock.now() + request.forMs }
  return { mustWait = false }
end

-- { id }
function scripts.endLibraryChange(request)
  changes[request.id] = nil
end

return scripts
