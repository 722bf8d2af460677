-- Marks the start or the end of false events for a caller who may not publish. It writes a hidden key in each way that
-- a move writes a client's. So a subscriber who would get one of the move's events gets the same event for that key,
-- and src/router/client/events.ts takes it for the mark. On a Cluster that key would be in another slot.
local context = require('context')
local names = require('storage.names')

local try = redis.pcall

local function raiseEveryEvent(key)
  local other = key .. ':renamed'
  for _, write in ipairs({ { 'HSET', key, '', '' }, { 'SADD', key, '' }, { 'ZADD', key, '0', '' }, { 'RPUSH', key, '' },
    { 'SETRANGE', key, '0', ' ' } }) do
    try(unpack(write))
    try('DEL', key)
  end
  try('XGROUP', 'CREATE', key, 'group', '$', 'MKSTREAM')
  try('XADD', key, 'MAXLEN', '0', '*', '', '')
  try('SET', other, '')
  try('RENAME', other, key)
  try('SET', key, '', 'PX', '60000')
  try('DEL', key, other)
end

-- `word` is 'mute' or 'unmute'. Links listen for that key in database 0, and for events by name in any.
return function(word)
  raiseEveryEvent(names.PREFIX .. word)
  if context.db == 0 then return end
  try('SELECT', 0)
  raiseEveryEvent(names.PREFIX .. word)
  try('SELECT', context.db)
end
