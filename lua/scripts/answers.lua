-- Reads of a client's script that the proxy answers, since no key may be unpacked for them. That takes three runs:
-- 1. The script gives up with the words of the read. The proxy replies with a request for lua/commands/values.lua.
-- 2. The script gives up with what the read's keys hold. The proxy works out the reply, and a fingerprint of that.
-- 3. The script takes the reply if the keys still hold the same. So it stays atomic. If they do not, step 2 is repeated.
-- src/router/scripts/reruns.ts is the other half.
local answers = {}

-- A value of Lua in RESP2, as Redis would send it.
local function encode(value)
  if not value then return '$-1\r\n' end
  if type(value) == 'string' then return '$' .. #value .. '\r\n' .. value .. '\r\n' end
  if type(value) == 'number' then return string.format(':%d\r\n', value) end
  if value.err then return '-' .. value.err .. '\r\n' end
  local parts = { '*' .. #value .. '\r\n' }
  for index, item in ipairs(value) do parts[index + 1] = encode(item) end
  return table.concat(parts)
end

-- The reply that starts at a byte, as redis.pcall would give it, and the byte after it.
local function decode(bytes, at)
  local marker, line, after = string.match(bytes, '^(.)([^\r]*)\r\n()', at)
  local number = tonumber(line)
  if marker == ':' then return number, after end
  if marker == ',' then return { double = number }, after end
  if marker == '-' then return { err = line }, after end
  if marker == '_' then return nil, after end
  if number < 0 then return false, after end
  if marker == '$' then return string.sub(bytes, after, after + number - 1), after + number + 2 end
  local items = {}
  for index = 1, number do
    local item
    item, after = decode(bytes, after)
    if marker == '%' then
      items[item], after = decode(bytes, after)
    else
      items[marker == '~' and item or index] = marker == '~' or item
    end
  end
  return marker == '%' and { map = items } or marker == '~' and { set = items } or items, after
end

-- How many random picks this run has made. Each is a read of its own, or a loop would get one pick over and over.
local picks = 0

-- Returns { reply } if the proxy's reply to a read holds. Otherwise returns nil and what the proxy needs: the read,
-- which is the script's protocol and the words, and from the second step on what its keys hold.
function answers.find(argv, shadow)
  -- PFCOUNT may store its count, so Redis denies it to a read-only script whatever its keys hold.
  local verdict = argv[1] == 'PFCOUNT' and redis.pcall('PFCOUNT', argv[2])
  if type(verdict) == 'table' and string.find(verdict.err, 'read-only scripts', 1, true) then return { verdict } end
  local read = shadow.protocol .. encode(argv)
  if string.find(argv[1], 'RAND', 1, true) then read, picks = read .. picks, picks + 1 end
  local answer = shadow.told.answers and shadow.told.answers[redis.sha1hex(read)]
  if not answer then return nil, read end
  local words = { 'VALUES', answer.request }
  for index, word in ipairs(argv) do words[index + 2] = word end
  local held = encode(require('commands.values').VALUES(words))
  if redis.sha1hex(held) ~= answer.fingerprint then return nil, read, held end
  return { (decode(answer.reply, 1)) }
end

return answers
