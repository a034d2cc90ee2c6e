local function upto(limit, n)
  if pause(n) < limit then return n + 1, n * n end
end
for n, square in upto, 3, 0 do print(n, pause(square)) end
for word, at in ("one two three"):gmatch("(%a+)()") do print(pause(word), at) end
for i, v in ipairs { "a", "b" } do print(i, pause(v)) end
table.foreachi({ "c", "d" }, function(i, v) print(i, pause(v)) end)
