-- Moves data from one form to another, as when a key is packed or a shard is split. Lua has no rollback: a command
-- that fails, say because the user has just lost the right to it, leaves all that came before. So every move writes
-- the new form first, and removes the old form only when the new one can be read.
--
-- A move is a table of steps, any of which may be left out:
--   write(...)         Writes the new form. It returns false if that does not fit, and has then changed nothing.
--   point(isNew, ...)  Sets the state of the store, which is the first argument, to lead to the new or the old form.
--   remove(...)        Removes the old form.
--   undo(...)          Removes whatever there is of the new form, after one of the other steps has failed.
--   isOldThere(...)    For a `remove` that can fail after the old form has gone. Then nothing is undone.
local context = require('context')
local errors = require('common.errors')
local names = require('storage.names')
local stores = require('storage.stores')

local moves = {}

-- The commands that take a failed move back or leave its stub, each with enough words for Redis to judge it.
local KEY = names.PREFIX
local NEEDED = { { 'DEL', KEY }, { 'HDEL', KEY, '' }, { 'SADD', KEY, '' }, { 'SREM', KEY, '' }, { 'LSET', KEY, '0', '' },
  { 'LREM', KEY, '0', '' } }

-- A move that could be neither finished nor undone would leave two forms, so it must not begin.
function moves.checkRights()
  if context.mayMove then return end
  for at = 1, #NEEDED do
    if not redis.acl_check_cmd(unpack(NEEDED[at])) then errors.deny(NEEDED[at][1]) end
  end
  context.mayMove = true
end

local function point(move, isNew, store, ...)
  move.point(isNew, store, ...)
  stores.save(store)
end

local function takeBack(move, isPointed, ...)
  if isPointed then point(move, false, ...) end
  if move.undo then move.undo(...) end
end

-- The second half of a move, for a caller on the hot path. That has checked its rights, and has written the new form in
-- a way that cannot fail half done. Returns what `remove` does.
function moves.finish(move, ...)
  local succeeded, result = true, nil
  if move.point then succeeded, result = pcall(point, move, true, ...) end
  if succeeded and move.remove then succeeded, result = pcall(move.remove, ...) end
  if succeeded then return result end
  if not move.isOldThere or move.isOldThere(...) then pcall(takeBack, move, move.point, ...) end
  error(result, 0)
end

-- Runs a move, and gives each step the other arguments. Returns whether it was made, and what `remove` returned.
-- If a step fails, the data is left as it was and the error is raised.
function moves.run(move, ...)
  moves.checkRights()
  local succeeded, result = true, nil
  if move.write then succeeded, result = pcall(move.write, ...) end
  if not succeeded then
    pcall(takeBack, move, false, ...)
    error(result, 0)
  end
  if result == false then return false end
  return true, moves.finish(move, ...)
end

return moves
