-- What the engine knows of the server that it runs in. Each heartbeat replaces it.
return {
  -- { entries, value, integers, bulk, clustered, fieldExpiry, eviction = 'none' | 'volatile' | 'all' }
  -- `isNearlyFull` is set while Redis is close to its maxmemory.
  settings = {},
}
