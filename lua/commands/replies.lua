-- Replies that stand for a packed key, from which the proxy answers a read: see src/rewrite/answers.ts.
-- Each is one string, since a table costs Redis more to send. It starts with 0xFF, and its last byte is its form.
local context = require('context')
local records = require('storage.records')

local byte, replies = string.byte, {}

-- A coding's id, padded to twelve bytes.
local function padded(id)
  return #id == 1 and id .. '           ' or id
end

-- What follows the record itself in a reply, if the proxy has its coding.
function replies.endingOf(record)
  local id = records.codingOf(record)
  return (#id == 1 or context.callerCodings[id]) and padded(id) .. 'r'
end

-- The record itself, or else its first two bytes and its items.
function replies.ofPacked(value)
  if type(value) == 'string' then return '\255\0' .. cmsgpack.pack({ value }) .. padded('0') .. 'i' end
  local ending = replies.endingOf(value)
  if ending then return value.stored .. ending end
  return string.sub(value.stored, 1, 2) .. cmsgpack.pack(records.itemsOf(value)) .. records.codingOf(value) .. 'i'
end

-- Any other reply to such a read. A string that starts in the same way is marked as verbatim.
function replies.ofPlain(reply)
  return type(reply) == 'string' and byte(reply) == 255 and not context.answersScript and reply .. 'v' or reply
end

function replies.isPacked(reply)
  return type(reply) == 'string' and byte(reply) == 255 and string.sub(reply, -1) ~= 'v'
end

return replies
