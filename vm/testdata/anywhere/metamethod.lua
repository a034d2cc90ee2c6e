local meta = {}
for _, event in ipairs { "index", "add", "unm", "call", "tostring", "eq", "lt" } do
  meta["__" .. event] = function() return pause(event) end
end
function meta.__concat(a, b) return pause(type(a) .. "|" .. type(b)) end
function meta.__newindex(t, k, v) rawset(t, pause(k), v + 1) end
local a, b = setmetatable({}, meta), setmetatable({}, meta)
a.n = 1
print(a.x, a.n, a + 1, -a, a(), a, a == b, a ~= b, a < b, a <= b, "x" .. "y" .. a .. 1 .. 2)
