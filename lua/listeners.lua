-- Whether any client listens for changes to keys, as the roster last found.
return {
  -- Keyspace events or client tracking are on, so writes go to plain keys, where Redis announces them.
  plainWrites = false,
  -- Keyspace events are on.
  events = false,
  -- No proxy has a client that uses tracking. A script does not know.
  isUntracked = false,
  -- Until this time, scripts may run whose user has no right to publish.
  unmarkedUntil = false,
}
