local function descend(n)
  if n == 0 then return pause(0) end
  return n + descend(n - 1)
end
print(descend(5000))
