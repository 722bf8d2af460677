-- Removes a range of entries from a big list or sorted set, for a client's command. All that can fail, such as reading
-- the directory or decoding a segment, is done before the first entry goes. A pop that ended in an error half way would
-- lose the entries that it had taken.
local directory = require('storage.directory')
local errors = require('common.errors')
local kinds = require('storage.segment_kinds')
local memberIndex = require('storage.member_index')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')

local call = redis.call
local trimming = {}

-- To go through the whole index takes about as long as to take out one member in this many, each by its name.
local INDEXED_A_REMOVAL = 32

-- Does what can fail of removing the entries from one rank to another. It changes nothing that a client can see.
-- trimming.remove calls it, so only a command that removes two ranges has to.
function trimming.prepare(store, first, last)
  local remover = kinds[store.state.kind].remover
  if not redis.acl_check_cmd('UNLINK', store.key) then errors.deny('UNLINK') end
  if not redis.acl_check_cmd(remover, store.key, '0', '0') then errors.deny(remover) end
  while first <= last do
    local segment, offset = directory.at(store, first)
    first = first + segment.count - offset
    if offset > 0 or first > last + 1 then segments.thaw(store, segment) end
  end
end

local function removeFrom(store, segment, first, last)
  if last - first + 1 == segment.count then
    errors.twice(call, 'UNLINK', segment.key)
  else
    errors.twice(kinds[store.state.kind].remove, segments.thaw(store, segment), first, last)
  end
  segments.count(store, segment, first - last - 1)
end

-- An entry that stays in the index does no harm, so the removal does not fail for one.
local function removeIndexed(store, segment, first, last)
  local items = errors.attempt(segments.slice, store, segment, first, last)
  removeFrom(store, segment, first, last)
  if not errors.isError(items) then errors.attempt(memberIndex.remove, store, segment.id, items) end
end

-- Removes the entries from one rank to another, both included. In a list they are at an end.
function trimming.remove(store, first, last)
  local state, left = store.state, last - first + 1
  if left <= 0 then return end
  local segment, offset = directory.at(store, first)
  if offset + left > segment.count then trimming.prepare(store, first, last) end
  local hasIndex = state.kind == 'zset'
  -- The ids of the segments that go unread, where so many go that the whole index is searched for their entries.
  local unread = hasIndex and left > state.capacity and left * INDEXED_A_REMOVAL > state.count and {}
  while segment do
    local taken = math.min(segment.count - offset, left)
    local isIndexed = hasIndex and segment.id ~= segmentKeys.REMAINDER
    local isUnread = isIndexed and unread and taken == segment.count
    if isUnread then unread[#unread + 1] = segment.id end
    local remove = isIndexed and not isUnread and removeIndexed or removeFrom
    remove(store, segment, offset, offset + taken - 1)
    left = left - taken
    segment, offset = left > 0 and directory.at(store, first), 0
  end
  if unread and unread[1] then errors.attempt(memberIndex.removeSegments, store, unread) end
end

return trimming
