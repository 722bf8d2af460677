-- Which member does each background job, and how far it is. Like the roster, this leaves no key.
local clock = require('common.clock')
local introspection = require('common.introspection')
local garbage = require('storage.garbage')
local roster = require('entry.roster')

local leases = {}

local JOB_LEASE_MS = 3000
local byJob, purgedAt = {}, nil

local function current(job)
  local lease = byJob[job]
  return lease and math.abs(clock.now() - lease.at) < JOB_LEASE_MS and lease or nil
end

-- { job, progress, releasing }: takes or renews a lease. The holder learns what Redis has done since it started.
function leases.claim(request)
  local lease = current(request.job)
  if lease and lease.holder ~= roster.caller then return {} end
  local info = redis.call('INFO', 'persistence', 'stats', 'replication')
  local function figure(name) return introspection.field(info, name) end
  byJob[request.job] = nil
  if request.releasing or figure('role') ~= 'master' then return {} end
  byJob[request.job] = { holder = roster.caller, at = clock.now(), progress = request.progress }
  return { pulse = {
    changes = figure('rdb_last_save_time') .. ' ' .. figure('rdb_changes_since_last_save') .. ' ' .. figure('expired_keys'),
    evicted = tonumber(figure('evicted_keys')),
    discards = garbage.discards,
    purgedMsAgo = purgedAt and math.abs(clock.now() - purgedAt),
  } }
end

-- A proxy or a tool has rid all dictionaries of what clients had deleted. Whichever proxy has the lease next counts from here.
function leases.notePurge()
  purgedAt = clock.now()
end

function leases.progress(request)
  local lease = current(request.job)
  return { progress = lease and lease.progress }
end

return leases
