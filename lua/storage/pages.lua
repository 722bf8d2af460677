-- Entries whose fields are consecutive ids, such as `user:1:name`, `user:2:name` and so on, need no field stored: each
-- value is a cell at a fixed offset in a string, a page. A sheet has the pages for the fields `before .. id .. after`.
-- Its state is { id, before, after, digits, kind, width, base, stamp, count, pagesEnd }.
-- `digits` is the zero-padded length of an id, or 0. A cell holds `width` bytes: the value itself
-- (kind 'bytes'), the value less `base` ('integer'), or its place in a vocabulary ('word').
local errors = require('common.errors')
local glob = require('glob')
local manifests = require('storage.manifests')
local moves = require('storage.moves')
local numbers = require('common.numbers')
local stores = require('storage.stores')

local call, format, match, sub, offsets = redis.call, string.format, string.match, string.sub, numbers.indexes

-- With its header, a string of this size just fills 4 KB.
local pages = { SIZE = 4080, MAX_SHEETS = 8, MAX_PAGES = 2 ^ 24 }

-- The part of a sheet's layout that names its keys. `directory` is a sorted set of the numbers of the pages that exist.
function pages.namesOf(store, sheet)
  return { stem = store.base .. 'p' .. sheet.id .. ':', directory = store.base .. 'd' .. sheet.id, names = {} }
end

-- A sheet's layout: the names, sizes and formats that follow from its state. It is worked out once for a cached store.
function pages.layoutOf(store, sheet)
  store.sheetCache = store.sheetCache or {}
  local layout = store.sheetCache[sheet]
  if not layout then
    layout = pages.namesOf(store, sheet)
    layout.pattern = '^' .. glob.literal(sheet.before) .. '(%d+)' .. glob.literal(sheet.after) .. '$'
    layout.idFormat = sheet.digits > 0 and '%0' .. sheet.digits .. 'd' or '%d'
    layout.cellFormat, layout.cells = '>I' .. sheet.width, math.floor(pages.SIZE / sheet.width)
    layout.blank = string.rep('\255', sheet.width)
    store.sheetCache[sheet] = layout
  end
  if sheet.kind == 'word' and layout.stamp ~= sheet.stamp then
    local bytes = manifests.read(store, 'words' .. sheet.id, sheet.stamp)
    layout.words, layout.codes, layout.stamp = cmsgpack.unpack(bytes), nil, sheet.stamp
    stores.remember(#layout.words)
  end
  return layout
end

function pages.sheetOf(store, id)
  for _, sheet in ipairs(store.state.sheets) do
    if sheet.id == id then return sheet end
  end
end

function pages.nameOf(layout, number)
  return layout.names[number] or layout.stem .. format('%d', number)
end

-- The place of each word of a vocabulary.
function pages.codesOf(layout)
  if not layout.codes then
    layout.codes = {}
    for index, word in ipairs(layout.words) do layout.codes[word] = index - 1 end
  end
  return layout.codes
end

-- The cell for a value, or nil if it does not fit.
function pages.encode(sheet, layout, value)
  if sheet.kind == 'bytes' then return #value == sheet.width and value ~= layout.blank and value or nil end
  local number
  if sheet.kind == 'word' then
    number = pages.codesOf(layout)[value]
  else
    number = #value <= 15 and numbers.integer(value)
    number = number and number - sheet.base
  end
  if number and number >= 0 and number < 256 ^ sheet.width - 1 then return struct.pack(layout.cellFormat, number) end
end

function pages.decode(sheet, layout, cell)
  if sheet.kind == 'bytes' then return cell end
  local number = struct.unpack(layout.cellFormat, cell)
  return sheet.kind == 'word' and layout.words[number + 1] or format('%d', number + sheet.base)
end

-- Call for a page that is absent, in a store that is known to have lost parts.
local function checkUnlisted(layout, number)
  if call('ZSCORE', layout.directory, format('%d', number)) then error(errors.LOST_PART) end
end

-- Finds a field's cell on a page that exists. Returns the sheet, its layout, the page, the offset and
-- the cell's bytes. Of several sheets that could hold the field, the one that does is returned.
-- The sheet `except`, if given, is passed over.
function pages.find(store, field, except)
  local sheets, vacancy = store.state.sheets, nil
  for index = 1, #sheets do
    local sheet = sheets[index]
    local layout = pages.layoutOf(store, sheet)
    local digits = sheet ~= except and match(field, layout.pattern)
    -- An id has the sheet's number of digits, or else no leading zero.
    local isId = digits and (#digits == sheet.digits or sheet.digits == 0 and (#digits == 1 or string.byte(digits) ~= 48))
    local id = isId and digits + 0
    if id and id < (sheet.pagesEnd or pages.MAX_PAGES) * layout.cells then
      local place = id % layout.cells
      local number, offset = (id - place) / layout.cells, place * sheet.width
      local known = layout.names[number]
      local page = known or pages.nameOf(layout, number)
      local cell = call('GETRANGE', page, offsets[offset], offsets[offset + sheet.width - 1])
      if cell ~= '' then
        if not known then stores.rememberName(layout.names, number, page) end
        if cell ~= layout.blank or index == #sheets and not vacancy then return sheet, layout, page, offset, cell end
        vacancy = { sheet, layout, page, offset, cell }
      elseif store.state.lacksParts then
        checkUnlisted(layout, number)
      end
    end
  end
  if vacancy then return unpack(vacancy) end
end

-- A field's value, if a page has it.
function pages.get(store, field)
  local sheet, layout, _, _, cell = pages.find(store, field)
  return sheet and cell ~= layout.blank and pages.decode(sheet, layout, cell)
end

-- Writes a cell of a page that pages.find returned. `added` is 1, 0 or -1.
function pages.write(store, sheet, page, offset, cell, added)
  call('SETRANGE', page, offsets[offset], cell)
  if added ~= 0 then
    sheet.count, store.state.churn = sheet.count + added, store.state.churn + 1
    -- A recount that is under way cannot know whether it has passed this cell.
    if sheet.filled and added > 0 then sheet.filled = sheet.filled + 1 end
  end
end

-- Replaces a value with change(value, argument), or with the argument if `change` is nil, provided that a page has the
-- value and the result fits its cell. Returns the result, or else nil and whether the field has a cell at all.
-- It finds the cell only once, which matters to counters.
function pages.update(store, field, change, argument)
  local sheet, layout, page, offset, cell = pages.find(store, field)
  if not sheet or cell == layout.blank or sheet.retired or store.state.draining then return nil, sheet ~= nil end
  local value = not change and argument or change(pages.decode(sheet, layout, cell), argument)
  cell = value and pages.encode(sheet, layout, value)
  if cell then pages.write(store, sheet, page, offset, cell, 0) end
  return cell and value, true
end

-- The first page of a sheet from a number on, or nil.
function pages.next(layout, number)
  return tonumber(call('ZRANGEBYSCORE', layout.directory, numbers.decimal(number), '+inf', 'LIMIT', '0', '1')[1] or '')
end

-- The number of entries in a page's bytes.
function pages.countIn(layout, bytes)
  local blank, count = layout.blank, 0
  for at = 1, #bytes, #blank do
    if sub(bytes, at, at + #blank - 1) ~= blank then count = count + 1 end
  end
  return count
end

-- A page is read in this many slices, which keeps each step short.
pages.SLICES = 16

-- The numbers of a sheet's pages, as text.
function pages.numbersOf(store, sheet)
  return call('ZRANGE', pages.layoutOf(store, sheet).directory, '0', '-1')
end

-- Returns the bytes of so many slices of a page, or none if they are all blank, and the number of their first cell.
function pages.readSlices(store, layout, number, slice, slices)
  local page, size, width = pages.nameOf(layout, number), math.ceil(layout.cells / pages.SLICES), #layout.blank
  local bytes = call('GETRANGE', page, offsets[slice * size * width], offsets[(slice + slices) * size * width - 1])
  if store.state.lacksParts and call('EXISTS', page) == 0 then checkUnlisted(layout, number) end
  return string.find(bytes, '[^\255]') and bytes or '', slice * size
end

-- Calls visit(field, value, offset) for each entry in a slice of a page.
function pages.each(store, sheet, number, slice, visit)
  local layout, width = pages.layoutOf(store, sheet), sheet.width
  local bytes, first = pages.readSlices(store, layout, number, slice, 1)
  for place = 0, math.floor(#bytes / width) - 1 do
    local cell = sub(bytes, place * width + 1, (place + 1) * width)
    if cell ~= layout.blank then
      local id = format(layout.idFormat, number * layout.cells + first + place)
      visit(sheet.before .. id .. sheet.after, pages.decode(sheet, layout, cell), (first + place) * width)
    end
  end
end

-- A page is read only if it is in the directory, so the two change together or not at all.
local NEW_PAGE = {
  write = function(layout, number, bytes)
    call('SET', pages.nameOf(layout, number), bytes)
    call('ZADD', layout.directory, number, number)
  end,
  undo = function(layout, number) call('DEL', pages.nameOf(layout, number)) end,
}

-- Makes a page with these bytes, or a blank one, unless it exists.
function pages.create(layout, number, bytes)
  if call('EXISTS', pages.nameOf(layout, number)) == 1 then return end
  moves.run(NEW_PAGE, layout, number, bytes or string.rep(layout.blank, layout.cells))
end

local NO_PAGE = {
  write = function(layout, number) call('ZREM', layout.directory, number) end,
  remove = function(layout, number) call('DEL', pages.nameOf(layout, number)) end,
  undo = function(layout, number) call('ZADD', layout.directory, number, number) end,
}

function pages.delete(layout, number)
  moves.run(NO_PAGE, layout, number)
end

return pages
