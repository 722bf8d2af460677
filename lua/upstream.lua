-- What the engine knows of the server that it runs in. Each heartbeat replaces it.
return {
  -- From the member: the Limits and the Dialect of src/engine/server-settings.ts, and `bulk`, `eventFlags`, `clustered`,
  -- `maxSmallEntries`, `segmentEntries`, `firstSlot`, `lastSlot` and `indexedPrefixes`.
  -- From entry.heartbeat: `eviction`, which is 'none', 'volatile' or 'all'; `splitPlaces`; and `isNearlyFull`, which is
  -- set while Redis is close to its maxmemory.
  settings = {},
}
