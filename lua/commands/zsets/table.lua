-- Finds the handler of a sorted-set command. Redis runs the command on a sorted set that has no segments.
-- A script loads only the modules that it gets to.
return setmetatable({}, { __index = function(_, name)
  if not string.find(name, '^B?Z') then return nil end
  if name == 'ZADD' or name == 'ZINCRBY' then return require('commands.zsets.adding') end
  if name == 'ZSCAN' then return require('commands.zsets.scan') end
  if string.find(name, 'POP') then return require('commands.zsets.pops')[name] end
  return require('commands.zsets.members')[name] or require('commands.zsets.ranges')[name]
end })
