-- Each standard function, and each way to use a table, on a small input and on a large one.
-- A case prints its name, the nanoseconds of one round, and a result that every Lua must agree on.

local function case(name, rounds, run)
  if not name:find(only) then return end
  collectgarbage()
  local began = os.clock()
  local result = run(rounds)
  print(name, (os.clock() - began) / rounds * 1e9, result)
end

local function compile(source) return assert(loadstring(source))() end

local function list(count, item)
  local items = {}
  for i = 1, count do items[i] = item(i) end
  return items
end

local function scattered(i) return i * 7919 % 100003 end

-- The inputs are globals, for the sake of the expressions below.
line = "2024-01-31,shop-7,  Brass nails ,1204.50,paid"
text = (line .. "\n"):rep(20000)
few, many = list(8, scattered), list(100000, scattered)
fewWords, manyWords = list(8, function(i) return "w" .. i end), list(100000, function(i) return "w" .. scattered(i) end)
record, dictionary = { id = 1, name = "nail", price = 0.25, paid = "yes" }, {}
for i, word in ipairs(manyWords) do dictionary[word] = i end
program = ("do local a, b = x + 1, { n = 'text' } if a > 2 then y = f(a, b.n) end end\n"):rep(2000)
class = { __index = function(_, key) return key end, __newindex = function() end, __call = function(_, x) return x end,
  __add = function(_, x) return x end, __lt = function() return true end, __concat = function(_, x) return x end,
  __tostring = function() return "object" end }
object, other = setmetatable({}, class), setmetatable({}, class)
function same(x) return x end
function nothing() end
function fail() error("no") end
function descending(a, b) return a > b end
function count(...) local n = 0 for _ in ... do n = n + 1 end return n end
function sorted(items, before)
  local copy = {}
  for i = 1, #items do copy[i] = items[i] end
  table.sort(copy, before)
  return copy[2]
end
forever = coroutine.create(function() while true do coroutine.yield(1) end end)
wrapped = coroutine.wrap(function() while true do coroutine.yield(1) end end)

-- Each expression gives a number, which may depend on the round, i.
local function expressions(rounds, all)
  for expression in all:gmatch("%S[^\n]*") do
    case(expression, rounds, compile(
      "return function(rounds) local sum = 0 for i = 1, rounds do sum = sum + " .. expression .. " end return ('%.9g'):format(sum) end"))
  end
end

expressions(400000, [[
  assert(i)
  #type(i)
  select(2, i, i)
  select("#", i, i)
  rawget(few, 2)
  #rawset(few, 2, 5)
  (rawequal(i, few) and 1 or 0)
  #setmetatable({}, class)
  #getmetatable(object)
  #getfenv(same)
  #next(record)
  unpack(few)
  select(2, pcall(same, i))
  tonumber("1204")
  tonumber("1204.50")
  tonumber("ff", 16)
  object[i]
  object(i)
  (object + i)
  (object < other and 1 or 0)
  (object .. i)
  #tostring(object)
  line:len()
  line:byte(3)
  #line:sub(12, 17)
  #string.char(65, 66)
  #line:upper()
  #line:lower()
  #line:reverse()
  #("ab"):rep(8)
  #(line .. "x")
  line:find("paid", 1, true)
  table.getn(few)
  table.maxn(few)
  math.floor(i / 3)
  math.ceil(i / 3)
  math.abs(-i)
  math.max(i, 7)
  math.min(i, 7)
  math.sqrt(i)
  math.fmod(i, 7)
  math.fmod(i, 0.7)
  math.modf(i / 3)
  math.pow(i, 0.3)
  1.01 ^ (i % 30)
  math.exp(1 / i)
  math.log(i)
  math.log10(i)
  math.sin(i) + math.cos(i) + math.tan(1 / i)
  math.asin(1 / i) + math.acos(1 / i) + math.atan(i) + math.atan2(i, 2)
  math.sinh(1 / i) + math.cosh(1 / i) + math.tanh(1 / i)
  math.deg(i) + math.rad(i)
  math.ldexp(math.frexp(i))
  math.random(5, 5)
  select(2, coroutine.resume(forever))
  wrapped()
  #coroutine.status(forever)
  #require("string")
]])

expressions(50000, [[
  #tostring(i)
  #tostring(i / 7)
  #("n" .. i)
  #select(2, pcall(fail))
  #select(2, xpcall(fail, same))
  count(pairs(record))
  count(ipairs(few))
  line:find("%d+%.%d+")
  #line:match("^(%d+)-(%d+)-(%d+)")
  #line:match("^%s*(.-)%s*$")
  count(line:gmatch("[^,]+"))
  #line:gsub(",", ";")
  #line:gsub("(%d+)-(%d+)", "%2/%1")
  #line:gsub("%a+", record)
  #line:gsub("%a+", same)
  #line:gsub("%a+", string.upper)
  #("%d %s"):format(i, line)
  #("%8.2f %g %x"):format(i / 7, i / 7, i)
  #("%q"):format(line)
  #table.concat(fewWords, ",")
  sorted(few)
  sorted(few, descending)
  (table.foreach(record, nothing) or 0)
  (table.foreachi(few, nothing) or 0)
  coroutine.wrap(same)(i)
  #os.date("!%Y-%m-%d %H:%M:%S", i)
  os.date("!*t", i).min
  os.time({ year = 2024, month = 1, day = 31 }) * 0
  debug.getinfo(1).currentline
]])

expressions(5000, [[
  loadstring("return " .. i .. " + 1")()
  #debug.traceback() * 0
]])

expressions(200, [[
  #text:sub(2)
  #(text .. "x")
  (text:find("unpaid", 1, true) or 0)
  #string.char(text:byte(1, 7000))
]])

expressions(3, [[
  #text:upper()
  #text:reverse()
  #text:rep(10)
  #("%q"):format(text)
  (text:find("%d%d%d%d%d") or 0)
  #text:match("^%s*(.-)%s*$")
  count(text:gmatch("[^,\n]+"))
  count(text:gmatch("(.-)\n"))
  #text:gsub(",", ";")
  #text:gsub("%s+", " ")
  #text:gsub("%a+", record)
  #text:gsub("%a+", same)
  #text:gsub(".", same)
  #table.concat(manyWords, ",")
  #table.concat(many, ",")
  table.maxn(many)
  sorted(many)
  sorted(many, descending)
  #sorted(manyWords)
  count(pairs(dictionary))
  count(ipairs(many))
  #type(loadstring(program))
]])

case("a list filled forwards", 500000, function(n)
  local t = {}
  for i = 1, n do t[#t + 1] = i end
  return #t
end)

case("a list filled backwards", 500000, function(n)
  local t = {}
  for i = n, 1, -1 do t[i] = i end
  return #t
end)

case("a list filled in no order", 100002, function(n)
  local t = {}
  for i = 1, n do t[scattered(i)] = i end
  return #t
end)

case("table.insert and table.remove at the end", 500000, function(n)
  local t, sum = {}, 0
  for i = 1, n do table.insert(t, i) end
  for _ = 1, n do sum = sum + table.remove(t) end
  return sum
end)

case("table.insert and table.remove at the front", 3000, function(n)
  local t, sum = {}, 0
  for i = 1, n do table.insert(t, 1, i) end
  for _ = 1, n do sum = sum + table.remove(t, 1) end
  return sum
end)

for _, length in ipairs({ 10, 100000 }) do
  case("a queue of " .. length, 500000, function(n)
    local queue, first, last, sum = {}, 1, 0, 0
    for i = 1, n do
      last = last + 1
      queue[last] = i
      if last - first >= length then sum, queue[first], first = sum + queue[first], nil, first + 1 end
    end
    return sum
  end)
end

case("keys set and cleared", 300000, function(n)
  local t = {}
  for i = 1, n do t[manyWords[i % 100000 + 1]], t[manyWords[(i + 50000) % 100000 + 1]] = i, nil end
  return count(pairs(t))
end)

case("a set emptied by next", 10000, function(n)
  local t, taken = {}, 0
  for i = 1, n do t[manyWords[i]] = true end
  while next(t) do t[next(t)], taken = nil, taken + 1 end
  return taken
end)

case("__newindex", 500000, function(n)
  for i = 1, n do object[i] = i end
  return #object
end)

case("a string grown by ..", 10000, function(n)
  local s = ""
  for _ = 1, n do s = s .. "abcd" end
  return #s
end)
