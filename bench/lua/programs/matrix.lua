-- nested arrays: a matrix product and an edit distance
local function matrix(n, f)
  local m = {}
  for i = 1, n do
    local row = {}
    for j = 1, n do row[j] = f(i, j) end
    m[i] = row
  end
  return m
end
local n = 200
local a, b = matrix(n, function(i, j) return (i + j) % 10 end), matrix(n, function(i, j) return i * j % 7 end)
local product = matrix(n, function(i, j)
  local row, sum = a[i], 0
  for k = 1, n do sum = sum + row[k] * b[k][j] end
  return sum
end)
local left, right, min = { ("kitten sitting "):rep(70):byte(1, -1) }, { ("mitten knitting"):rep(70):byte(1, -1) }, math.min
local above = {}
for j = 0, #right do above[j] = j end
for i = 1, #left do
  local row = { [0] = i }
  for j = 1, #right do
    row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (left[i] == right[j] and 0 or 1))
  end
  above = row
end
print(product[17][101] + product[n][n], above[#right])
