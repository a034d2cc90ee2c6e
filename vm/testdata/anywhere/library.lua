function string.shout(s) return s:upper() .. "!" end
local floor, maths = math.floor, math
math.floor, table.maxn, unpack = nil, "replaced", nil
getmetatable("").__mod = string.format
local sandboxed = setfenv(loadstring("return secret"), { secret = 42 })
pause()
print(("hey"):shout(), floor(2.5), maths == math, math.floor, table.maxn, unpack, "<%d>" % 3, sandboxed())
