-- Every operation of the bytecode, once.
local a, b, shared = 7, 2, 1
local function bump(...) shared = shared + a return arg.n end
local function tail(...) return bump(...) end
shared = shared + tail(1, nil)
global = { x = a, y = b, 10, 20 }
local list = { a, b }
list[b], global.x = list[b - 1], global.y
print(shared, global.x, list[2], #global, ("ab"):upper() .. b, -a, not a)
print(a + b, a - b, a * b, a / b, a % b, a ^ b, a + 1, 1 - a, a * 3, 14 / a, 9 % a, a ^ 2)
print(a == b, a < b, a <= b, a == 7, a < 7, a <= 7, a > 7, a >= 7, a and b)
for i = 1, 2 do
  for key, value in pairs { i } do print(key, value) end
end
while b > 0 do b = b - 1 end
print(b)
