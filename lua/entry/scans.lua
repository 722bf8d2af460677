-- Compaction makes a scan start again, so it waits while scans go on: briefly for one that may
-- have been dropped, and long for one that has already had to start again.
local clock = require('common.clock')

local scans = {}

local BRIEF_WAIT_MS, LONG_WAIT_MS = 2000, 120000
local open, quietAt, patience = 0, 0, BRIEF_WAIT_MS

function scans.noteStep(started, restarted, finished)
  if started and finished then return end
  local now = clock.now()
  if now >= quietAt then open, patience = started and 0 or 1, BRIEF_WAIT_MS end
  if restarted then patience = LONG_WAIT_MS end
  open = open + (started and 1 or finished and -1 or 0)
  quietAt = open > 0 and now + patience or 0
end

function scans.areUnderWay()
  return clock.now() < quietAt
end

return scans
