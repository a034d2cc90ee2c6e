-- nested data to text, by recursion, type tests and concatenation
local escapes = { ['"'] = '\\"', ["\n"] = "\\n" }
local function encode(value)
  local kind = type(value)
  if kind == "string" then return '"' .. value:gsub('["\n]', escapes) .. '"' end
  if kind ~= "table" then return tostring(value) end
  local parts = {}
  if #value > 0 then
    for i, item in ipairs(value) do parts[i] = encode(item) end
    return "[" .. table.concat(parts, ",") .. "]"
  end
  for key, item in pairs(value) do table.insert(parts, encode(key) .. ":" .. encode(item)) end
  return "{" .. table.concat(parts, ",") .. "}"
end
local orders = {}
for i = 1, 300 do
  orders[i] = { id = i, paid = i % 2 == 0, note = 'say "hello"\nto ' .. i, lines = { { sku = "A" .. i, price = i / 8 }, { sku = "B", price = 3 } } }
end
local check = 0
for _ = 1, 70 do check = check + #encode(orders) end
print(check)
