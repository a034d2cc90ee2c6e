-- short-lived binary trees beside a long-lived one
local function grow(depth)
  if depth == 0 then return {} end
  return { left = grow(depth - 1), right = grow(depth - 1) }
end
local function count(node)
  if not node.left then return 1 end
  return 1 + count(node.left) + count(node.right)
end
local old, check = grow(15), 0
for depth = 4, 12, 4 do
  for _ = 1, 2 ^ (18 - depth) do check = check + count(grow(depth)) end
end
print(check + count(old))
