-- Steps that make, fill and empty sheets. They answer as those of refine.lua do.
local checksums = require('storage.checksums')
local coding = require('storage.coding')
local errors = require('common.errors')
local lanes = require('storage.lanes')
local manifests = require('storage.manifests')
local moves = require('storage.moves')
local pages = require('storage.pages')
local refine = require('maintenance.refine')
local shards = require('storage.shards')
local upstream = require('upstream')

local call = redis.call
local sheets = {}

local BUDGET = 128

-- A step on the sheet whose id is `request.sheet`.
local function onSheet(run)
  return refine.step(true, function(store, request)
    local sheet = pages.sheetOf(store, request.sheet)
    if sheet then return run(store, sheet, pages.layoutOf(store, sheet), request) end
  end)
end

-- A vocabulary that does not match its stamp counts as damaged, so the two change together or not at all.
local function setWords(store, sheet, words)
  local field, bytes, oldStamp = 'words' .. sheet.id, cmsgpack.pack(words), sheet.stamp
  local oldBytes = oldStamp and manifests.read(store, field, oldStamp)
  moves.run({
    write = function() call('HSET', store.key, field, bytes) end,
    point = function(isNew) sheet.stamp = isNew and checksums.idOf(bytes) or oldStamp end,
    undo = oldBytes and function() call('HSET', store.key, field, oldBytes) end,
  }, store)
end

-- { layout }: adds a sheet, retires any other of its shape, and answers with its id as `next`.
sheets.add = refine.step(true, function(store, request)
  local sheet, id = request.layout, 0
  while pages.sheetOf(store, id) do id = id + 1 end
  if id >= pages.MAX_SHEETS then return end
  refine.noteMove(store)
  for _, other in ipairs(store.state.sheets) do
    if other.before == sheet.before and other.after == sheet.after and other.digits == sheet.digits then other.retired = true end
  end
  sheet.id, sheet.count, sheet.pagesEnd = id, 0, 0
  if sheet.kind == 'word' then setWords(store, sheet, {}) end
  table.insert(store.state.sheets, sheet)
  return { changed = 1, next = id }
end)

-- { words, most }: appends to the vocabulary, up to `most` words.
sheets.learn = onSheet(function(store, sheet, layout, request)
  if sheet.kind ~= 'word' then return end
  local words = { unpack(layout.words) }
  for _, word in ipairs(request.words) do
    if not pages.codesOf(layout)[word] and #words < request.most then words[#words + 1] = word end
  end
  if #words > #layout.words then setWords(store, sheet, words) end
  return { changed = #words - #layout.words }
end)

-- { numbers }
sheets.addPages = onSheet(function(_, sheet, layout, request)
  for _, number in ipairs(sheet.retired and {} or request.numbers) do
    sheet.pagesEnd = sheet.pagesEnd and math.max(sheet.pagesEnd, number + 1)
    pages.create(layout, number)
  end
end)

-- The vacant cell that a value can go to, if there is one: { sheet, page, offset, bytes, blank }.
local function vacancyFor(store, field, value, except)
  local sheet, layout, page, offset, old = pages.find(store, field, except)
  local isVacant = sheet and not sheet.retired and old == layout.blank
  local bytes = isVacant and type(value) == 'string' and pages.encode(sheet, layout, value)
  return bytes and { sheet = sheet, page = page, offset = offset, bytes = bytes, blank = layout.blank }
end

-- Writes entries to their vacant cells, and then has `remove` take them from where they were.
local function moveToCells(store, cells, remove)
  local written = 0
  moves.run({
    write = function()
      for index, cell in ipairs(cells) do
        pages.write(store, cell.sheet, cell.page, cell.offset, cell.bytes, 1)
        written = index
      end
    end,
    point = function() refine.noteMove(store) end,
    remove = remove,
    undo = function()
      for _, cell in ipairs({ unpack(cells, 1, written) }) do
        pages.write(store, cell.sheet, cell.page, cell.offset, cell.blank, -1)
      end
    end,
  }, store)
end

-- { from }: moves entries to their vacant cells, from the shards at that index and on.
sheets.fill = refine.step(true, function(store, request)
  local lane, index, budget, changed = store.state.lanes.a, request.from, BUDGET, 0
  while lane and index < lane.shards and budget > 0 do
    local cells, fields = {}, {}
    shards.each(store, lane, index, function(field, stored, chunks)
      budget = budget - 1
      local isShort = #stored <= upstream.settings.value
      local cell = isShort and vacancyFor(store, coding.decodeField(field), coding.decodeValue(store, stored))
      if not cell then return end
      cells[#cells + 1], fields[#fields + 1] = cell, field
      -- A value may have been cut under a lower limit than today's.
      for number = 2, chunks or 1 do fields[#fields + 1] = coding.chunkField(field, number) end
    end)
    if cells[1] then
      moveToCells(store, cells, function() call('HDEL', lanes.nameOf(store, lane, index), unpack(fields)) end)
      lanes.adjust(lane, index, -#cells, -#fields)
    end
    index, budget, changed = index + 1, budget - 1, changed + #cells
  end
  return { changed = changed, next = lane and index < lane.shards and index or nil }
end)

-- Moves an entry off its page: to another sheet if that has a cell for it, or else to a shard or the plain form.
local function leave(store, sheet, page, field, value, offset)
  local cell = vacancyFor(store, field, value, sheet)
  if not cell then return refine.rewrite(store, field, value) end
  moveToCells(store, { cell }, function() pages.write(store, sheet, page, offset, pages.layoutOf(store, sheet).blank, -1) end)
end

-- { number, from }: moves entries off a page, from that slice on, and deletes the page if it ends up empty.
sheets.dissolve = onSheet(function(store, sheet, layout, request)
  local page, slice, leaving = pages.nameOf(layout, request.number), request.from, {}
  while slice < pages.SLICES do
    pages.each(store, sheet, request.number, slice, function(...)
      if #leaving < BUDGET then leaving[#leaving + 1] = { ... } end
    end)
    if #leaving == BUDGET then break end
    slice = slice + 1
  end
  if #leaving > 0 then refine.noteMove(store) end
  -- The sheet counts as retired meanwhile, or each entry would be written back to its own cell.
  local retired = sheet.retired
  sheet.retired = true
  local failure = errors.attempt(function()
    for _, entry in ipairs(leaving) do leave(store, sheet, page, unpack(entry)) end
  end)
  sheet.retired = retired
  if failure then error(failure) end
  if slice < pages.SLICES then return { changed = #leaving, next = slice } end
  if not string.find(call('GET', page) or '', '[^\255]') then pages.delete(layout, request.number) end
  return { changed = #leaving }
end)

-- Forgets the sheets that have no page.
sheets.prune = refine.step(false, function(store)
  local list = store.state.sheets
  for index = #list, 1, -1 do
    local sheet = list[index]
    -- A sheet that still counts entries has lost its directory, and its pages need it to be read.
    if sheet.count <= 0 and call('EXISTS', pages.layoutOf(store, sheet).directory) == 0 then
      moves.run({
        point = function(isNew)
          if isNew then table.remove(list, index) else table.insert(list, index, sheet) end
        end,
        remove = function() call('HDEL', store.key, 'words' .. sheet.id) end,
      }, store)
      store.sheetCache[sheet] = nil
    end
  end
end)

return sheets
