-- What a member's next heartbeat tells it, so that it can do more by itself: the symbol tables that its
-- writes could have used, and the collections that it has read.
local coding = require('storage.coding')
local context = require('context')
local lists = require('common.lists')
local manifests = require('storage.manifests')
local numbers = require('common.numbers')

local hints = {}

local MAX_TABLES, MAX_READS, LONGEST_KEY = 64, 32, 1024

function hints.empty()
  return { tables = {}, tableCount = 0, reads = {}, isRead = {} }
end

function hints.noteTable(noted, store)
  local state = store.state
  local name = numbers.indexes[context.db] .. state.kind .. state.owner
  if noted.tables[name] or noted.tableCount == MAX_TABLES then return end
  noted.tableCount = noted.tableCount + 1
  local bytes = manifests.find(store, 'table' .. state.tableSlot, state.tables[state.tableSlot])
  -- A coding is too large to send with heartbeats, so compaction codes those values.
  noted.tables[name] = (not bytes or coding.isTrained(bytes)) and lists.NONE
    or { db = context.db, owner = state.owner, ofKey = state.kind ~= 'strings',
      id = state.tables[state.tableSlot], bytes = bytes }
end

function hints.noteRead(noted, store)
  local state = store.state
  if store.hasListHead or noted.isRead[store] or noted.reads[MAX_READS] then return end
  if #state.owner > LONGEST_KEY then return end
  noted.isRead[store] = true
  noted.reads[#noted.reads + 1] = { db = context.db, kind = state.kind, owner = state.owner, manifest = store.key }
end

-- The tables that were noted. Each one's bytes go once, and not at all if the member `had` its id.
function hints.tablesFor(noted, had)
  local tables = {}
  for _, use in pairs(noted.tables) do
    if use.id then
      tables[#tables + 1], use.bytes, had[use.id] = use, not had[use.id] and use.bytes or nil, true
    end
  end
  return tables
end

return hints
