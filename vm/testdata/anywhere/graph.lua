local count = 0
local function bump() count = count + 1 end
local function peek() return count end
local ring = { bump = bump }
ring.next, ring[ring], ring[print] = ring, peek, "a key"
local names = tostring(ring) .. tostring(bump)
math.randomseed(7)
local first, second = math.random(), math.random()
math.randomseed(7)
assert(math.random() == first)
pause()
ring.next.bump()
count = count + 10
print(ring[ring](), ring[print], names == tostring(ring) .. tostring(bump), tostring({}) ~= tostring(ring), math.random() == second)
