-- What each proxy says of its own background work, and how busy Redis is. Every proxy and tool reads the status from
-- here, so they all show the same. Like the roster, this leaves no key.
local clock = require('common.clock')
local roster = require('entry.roster')

local reports = {}

local CPU_WINDOW_MS = 4500
-- The totals at the start and at the end of the last window.
local earlier, later

local function readTotals()
  local info = redis.call('INFO', 'server', 'cpu', 'commandstats', 'memory')
  local function figure(pattern) return tonumber(string.match(info, '\n' .. pattern .. '([%d.]+)')) or 0 end
  return {
    at = clock.now(),
    uptime = figure('uptime_in_seconds:'),
    cpu = figure('used_cpu_user:') + figure('used_cpu_sys:'),
    functions = (figure('cmdstat_fcall:calls=%d+,usec=') + figure('cmdstat_fcall_ro:calls=%d+,usec=')) / 1e6,
    libraries = figure('number_of_libraries:'),
  }
end

-- The first window begins when Redis started.
local function advanceWindow()
  if later and math.abs(clock.now() - later.at) < CPU_WINDOW_MS then return end
  local totals = readTotals()
  earlier, later = later or { at = totals.at - 1000 * math.max(totals.uptime, 1), cpu = 0, functions = 0 }, totals
end

-- { report }: replaces the caller's report.
function reports.put(request)
  roster.caller.report = request.report
  advanceWindow()
end

function reports.list()
  advanceWindow()
  local all = {}
  for _, member in pairs(roster.members) do
    if member.report then all[#all + 1] = { report = member.report, seenAt = member.seenAt } end
  end
  -- CONFIG RESETSTAT takes the time of functions back to zero.
  local function millisecondsOf(name) return math.floor(1000 * math.max(later[name] - earlier[name], 0) + 0.5) end
  return { members = all, now = clock.now(), cpu = { windowMs = math.abs(later.at - earlier.at),
    usedMs = millisecondsOf('cpu'), functionsMs = millisecondsOf('functions'), libraries = later.libraries } }
end

return reports
