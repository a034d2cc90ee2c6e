local t = {}
for i = 1, 40 do t[i] = i * 17 % 41 end
table.sort(t, function(a, b) return pause(a) > b end)
print(table.concat(t, " "))
