-- What the engine knows of the server that it runs in. Each heartbeat replaces it.
return {
  -- { entries, value, integers, bulk, clustered, fieldExpiry, eviction = 'none' | 'volatile' | 'all' }
  -- `bases` is set where storage.copies keeps copies of manifests.
  settings = {},
}
