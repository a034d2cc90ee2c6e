-- operator overloading
local Vector = {}
Vector.__index = Vector
local function vector(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector.__add(a, b) return vector(a.x + b.x, a.y + b.y) end
function Vector.__sub(a, b) return vector(a.x - b.x, a.y - b.y) end
function Vector.__mul(a, k) return vector(a.x * k, a.y * k) end
function Vector.__unm(a) return vector(-a.x, -a.y) end
function Vector.__eq(a, b) return a.x == b.x and a.y == b.y end
function Vector.__lt(a, b) return a:norm() < b:norm() end
function Vector:norm() return math.sqrt(self.x * self.x + self.y * self.y) end
local place, speed, centre, check = vector(1, 0), vector(0, 1), vector(0.25, 0), 0
for _ = 1, 250000 do
  speed = speed + -(place - centre) * 0.125
  place = place + speed * 0.125
  if place < speed or place == centre then check = check + 1 end
end
print(check)
