print(("ann=1, bob=22, cy=x"):gsub("(%a+)=(%d*)", function(name, n)
  if n == "" then return pause(false) end
  return name:gsub(".", function(c) return pause(c:upper()) end) .. n
end))
