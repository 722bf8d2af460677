-- The call into the engine that is running: whose it is, where it is, and what it has read so far.
local context = {
  -- Inside a script, which has its own copy of these modules, keeps nothing and cannot see the roster.
  inScript = false,
  -- Replies go to a client's script, and not to a proxy that will reshape them.
  answersScript = false,
  db = 0,
  -- On a Cluster, the place of this command's keys, where the proxy has given their slot.
  place = false,
  -- The ids of the codings that the calling proxy can decode.
  callerCodings = {},
}

-- Drops all that was read from Redis. In the middle of a call, use stores.closeAll, which saves the stores first.
function context.reset()
  context.stores = {}
  context.heads = {}
  context.place = false
  -- What Redis has said of slots and of the caller's rights.
  context.stablePlaces, context.maySave, context.mayMove = nil, false, false
  -- While commands.impatience sets it, only so many more segments are decoded. FUNCTION KILL may leave it set.
  context.decodesLeft = nil
end

context.reset()
return context
