-- The keys that proxies have pinned. entry.roster keeps the counts.
return {
  -- Key to the number of pins on it. Nothing packs such a key.
  plain = {},
  -- The same, for keys that may get a head but may not become a record.
  big = {},
  -- The roster has been lost, and a member may count on pins that it has not taken again.
  isIncomplete = false,
}
