-- The parts of the library that call back into a program. Being Lua, they can stop and travel
-- like the program itself. Each is taken out by name and given all that it needs as arguments,
-- so none may use a global or an upvalue.

function concat(operands, count)
  local result = operands[count]
  for i = count - 1, 1, -1 do result = operands[i] .. result end
  return result
end

function index(object, key) return object[key] end

function print(values, count, tostring, printList)
  for i = 1, count do values[i] = tostring(values[i]) or false end
  printList(values)
end

function less(a, b) return a < b end

-- Quicksort on the median of three. It takes the steps that Lua 5.1 takes, so equal items end
-- in the same order. `ranges` holds the larger parts that are still to do.
function sort(t, before, error)
  local ranges, pending = {}, 0
  local low, high = 1, #t
  while true do
    while low < high do
      local first, last = t[low], t[high]
      if before(last, first) then t[low], t[high] = last, first end
      if high - low == 1 then break end
      local middle = (low + high - (low + high) % 2) / 2
      local pivot = t[middle]
      if before(pivot, t[low]) then
        t[middle], t[low] = t[low], pivot
      elseif before(t[high], pivot) then
        t[middle], t[high] = t[high], pivot
      end
      if high - low == 2 then break end
      pivot = t[middle]
      local i, j = low, high - 1
      t[middle], t[j] = t[j], pivot
      while true do
        i = i + 1
        while before(t[i], pivot) do
          if i > high then error("invalid order function for sorting", 2) end
          i = i + 1
        end
        j = j - 1
        while before(pivot, t[j]) do
          if j < low then error("invalid order function for sorting", 2) end
          j = j - 1
        end
        if j < i then break end
        t[i], t[j] = t[j], t[i]
      end
      t[high - 1], t[i] = t[i], t[high - 1]
      pending = pending + 2
      if i - low < high - i then
        ranges[pending - 1], ranges[pending], high = i + 1, high, i - 1
      else
        ranges[pending - 1], ranges[pending], low = low, i - 1, i + 1
      end
    end
    if pending == 0 then return end
    low, high, pending = ranges[pending - 1], ranges[pending], pending - 2
  end
end

-- The sort itself must not run a table's metamethods.
function sortCopy(t, copy, before, error, sort, rawset)
  sort(copy, before, error)
  for i = 1, #copy do rawset(t, i, copy[i]) end
end

function foreach(t, visit, next)
  for key, value in next, t do
    local result = visit(key, value)
    if result ~= nil then return result end
  end
end

function foreachi(t, visit, rawget)
  for i = 1, #t do
    local result = visit(i, rawget(t, i))
    if result ~= nil then return result end
  end
end

function load(read, name, pcall, type, concat, loadstring)
  local pieces = {}
  while true do
    local ok, piece = pcall(read)
    if not ok then return nil, piece end
    if piece == nil or piece == "" then return loadstring(concat(pieces), name) end
    if type(piece) ~= "string" and type(piece) ~= "number" then return nil, "reader function must return a string" end
    pieces[#pieces + 1] = piece
  end
end

function require(name, loader, loaded, loading)
  loaded[name] = loading
  local result = loader(name)
  if result ~= nil then
    loaded[name] = result
  elseif loaded[name] == loading then
    loaded[name] = true
  end
  return loaded[name]
end

function module(t, options)
  for i = 1, #options do options[i](t) end
end
