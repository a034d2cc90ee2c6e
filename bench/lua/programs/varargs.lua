-- packing, selecting and forwarding arguments
local function sum(...)
  local total = 0
  for i = 1, select("#", ...) do total = total + select(i, ...) end
  return total
end
local function map(f, first, ...)
  if first ~= nil then return f(first), map(f, ...) end
end
local function bind(f, ...)
  local bound = { ... }
  return function(last) return f(last, unpack(bound)) end
end
local function double(n) return 2 * n end
local check = 0
for i = 1, 200000 do
  check = (check + sum(map(double, i, 1, 2, 3, 4)) + bind(sum, i, 5, 6)(7) + math.max(i % 9, 3, 5)) % 1000003
end
print(check)
