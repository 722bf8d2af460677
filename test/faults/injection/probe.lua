-- Tries each call of the engine that changes data with one failure after another, and then lets it run.
-- It works while the key `probing` exists, and keeps its findings in `probe.report`.
local errors = require('common.errors')
local reading = require('injection.reading')
local stores = require('storage.stores')
local wrapped = require('injection.wrapped')

local call = redis.call
-- The names of the calls that were tried, what went wrong, and the states of Redis that are left for `verify` to judge.
local report = { tried = {}, problems = {}, states = {} }

-- A loop makes the same calls over and over. One is failed this many times after the same few others.
local MOST_ALIKE, CONTEXT = 4, 6
local tried = {}
-- The states of Redis that have been read, by their digest.
local readings = {}

local function isNew(signature)
  tried[signature] = (tried[signature] or 0) + 1
  return tried[signature] <= MOST_ALIKE
end

-- The numbers of the calls to fail, and the names of the commands to deny.
local function faultsFor(name, trace)
  local faults, isListed = {}, {}
  for at, command in ipairs(trace) do
    if isNew(name .. table.concat(trace, ' ', math.max(at - CONTEXT, 1), at)) then
      faults[#faults + 1] = at
      if not isListed[command] then faults[#faults + 1], isListed[command] = command, true end
    end
  end
  return faults
end

local function firstDifference(expected, found)
  for _, side in ipairs({ expected, found }) do
    for key in pairs(side) do
      if expected[key] ~= found[key] then return string.format('%s was %s, is %s', key, expected[key] or '-', found[key] or '-') end
    end
  end
end

local function readNow()
  local snapshot = reading.snapshot()
  local digest = reading.textOf(snapshot)
  local isFirst = not readings[digest]
  readings[digest] = readings[digest] or errors.attempt(reading.logical)
  return readings[digest], isFirst and snapshot
end

local function tryAll(name, run)
  local start, time = reading.snapshot(), call('TIME')
  local function try(fault)
    math.randomseed(time[2])
    wrapped.trace, wrapped.fault, wrapped.time = {}, fault, time
    local reply, trace = errors.attempt(run), wrapped.trace
    wrapped.trace, wrapped.fault = nil, nil
    return reply, trace
  end
  local reply, trace = try()
  -- Making keys anew leaves them as they were.
  local isIdle = reading.textOf(reading.snapshot()) == reading.textOf(start) and not string.find(name, 'relocate')
  if isIdle then return reply end
  local faults = faultsFor(name, trace)
  if not faults[1] then return reply end
  readings = {}
  local after = readNow()
  reading.restore(start)
  local before = readNow()
  local isMove = not firstDifference(before, after)
  report.tried[name] = (report.tried[name] or 0) + #faults
  for _, fault in ipairs(faults) do
    local label = string.format('%s, with %s', name, trace[fault] and 'call ' .. fault .. ' failing after '
      .. table.concat(trace, ' ', math.max(fault - 8, 1), fault) or fault .. ' denied')
    try(fault)
    local found, snapshot = readNow()
    -- A client's write may have been applied or not. Anything else must change nothing.
    local isApplied = not isMove and not firstDifference(after, found)
    local problem = not isApplied and firstDifference(before, found)
    if not problem and not isApplied then
      local again = try()
      found, snapshot = readNow()
      problem = errors.isError(again) and again.err or firstDifference(after, found)
      problem = problem and 'after a retry, ' .. problem
    end
    if problem then table.insert(report.problems, label .. ': ' .. problem) end
    if snapshot and not problem then
      local words = {}
      for key, saved in pairs(snapshot) do words[#words + 1] = { key, string.format('%d', saved[1]), saved[2] } end
      table.insert(report.states, { label = label, keys = words })
    end
    reading.restore(start)
    stores.forget()
  end
  return try()
end

-- `nameOf` tells from the arguments of one of the library's functions what it is about to do.
local function wrap(entry, nameOf)
  return function(args, mayWrite)
    local name = mayWrite and call('GET', 'probing') and nameOf(args)
    if not name then return entry(args, mayWrite) end
    return (tryAll(name, function() return entry({ unpack(args) }, true) end))
  end
end

return { wrap = wrap, report = report }
