-- A big sorted set as a map from each member to its score. A write that fails has changed nothing that a client can see.
local cutting = require('storage.cutting')
local directory = require('storage.directory')
local errors = require('common.errors')
local kinds = require('storage.segment_kinds')
local memberIndex = require('storage.member_index')
local moves = require('storage.moves')
local segmentKeys = require('storage.segment_keys')
local segments = require('storage.segments')

-- The members of the remainder are not in the index.
local call, REMAINDER = redis.call, segmentKeys.REMAINDER
local scores = {}

local function offsetAmong(items, member)
  for at = 1, #items, 2 do
    if items[at] == member then return (at - 1) / 2 end
  end
end

local function scoreIn(store, id, member)
  -- The index may name a segment that has gone since. One that the directory still lists is lost, and gives an error.
  if not segments.formOf(store, id) and not segments.exists(store, id) then return nil end
  if segments.isPlain(store, id) then return call('ZSCORE', segments.keyOf(store, id), member) end
  local items = segments.decoded(store, id)
  local offset = offsetAmong(items, member)
  return offset and items[2 * offset + 2]
end

-- The member's score as this server prints it, or nil. Its other results say where the member is, for scores.change.
function scores.find(store, member)
  local score = store.state.hasRemainder and scoreIn(store, REMAINDER, member)
  if score then return score, REMAINDER end
  return memberIndex.search(store, member, scoreIn)
end

-- The member's rank and score, or nil.
function scores.rankOf(store, member)
  local score = scores.find(store, member)
  if not score then return nil end
  local segment = directory.find(store, tonumber(score), member)
  local offset = segments.isPlain(store, segment.id) and call('ZRANK', segment.key, member)
    or offsetAmong(segments.itemsOf(store, segment), member)
  return directory.rankOf(segment) + offset, score
end

-- Adds a member that the set does not have. `text` is its score in a form that ZADD takes.
function scores.add(store, member, score, text)
  local segment, items = directory.find(store, score, member), { member, text }
  segments.thaw(store, segment)
  if segment.id ~= REMAINDER then memberIndex.add(store, segment.id, items) end
  kinds.zset.add(segment.key, items)
  if segments.count(store, segment, 1) then cutting.balance(store, segment) end
end

-- Takes a member out, given its score as scores.find returns it.
function scores.remove(store, member, text)
  local segment = directory.find(store, tonumber(text), member)
  local id = segment.id
  call('ZREM', segments.thaw(store, segment), member)
  local wantsBalance = segments.count(store, segment, -1)
  if id ~= REMAINDER then errors.attempt(memberIndex.remove, store, id, { member, text }) end
  if wantsBalance then cutting.balance(store, segment) end
end

-- Takes a member to another segment. The steps get the store, the member and its new score, the two segments, and where
-- the index has the member.
local TRANSFER = {
  write = function(store, items, source, target, ...)
    if source.id == REMAINDER then
      memberIndex.add(store, target.id, items)
    elseif target.id ~= REMAINDER then
      memberIndex.redirect(store, target.id, ...)
    end
    kinds.zset.add(target.key, items)
  end,
  remove = function(_, items, source) call('ZREM', source.key, items[1]) end,
  undo = function(store, items, source, target, ...)
    if source.id ~= REMAINDER then memberIndex.redirect(store, source.id, ...) end
    call('ZREM', target.key, items[1])
  end,
}

-- Gives a member another score. The arguments after `text` are what scores.find has just returned for it.
function scores.change(store, member, score, text, oldText, id, ...)
  local target, items = directory.find(store, score, member), { member, text }
  segments.thaw(store, target)
  if target.id == id then return kinds.zset.add(target.key, items) end
  local old = tonumber(oldText)
  local source = directory.find(store, old, member)
  segments.thaw(store, source)
  -- Without this right, the move could be neither finished nor undone.
  if not redis.acl_check_cmd('ZREM', source.key, '') then errors.deny('ZREM') end
  moves.run(TRANSFER, store, items, source, target, ...)
  local isTooLarge, isTooSmall = segments.count(store, target, 1), segments.count(store, source, -1)
  if target.id == REMAINDER then
    -- A running scan may have passed the remainder already, so it must start again.
    store.state.moves = store.state.moves + 1
    errors.attempt(memberIndex.remove, store, id, items)
  end
  -- A change to the directory voids what it has returned, so each segment is found anew.
  if isTooLarge then cutting.balance(store, directory.find(store, score, member)) end
  if isTooSmall then cutting.balance(store, directory.find(store, old, member)) end
end

return scores
