local t, seen, count = { 1, 2, 3 }, {}, 0
for i = 1, 60 do t["key" .. i], t[{}], t[i + 0.5] = i, i, i end
for key in pairs(t) do
  t[key] = nil
  pause()
  assert(not seen[key])
  seen[key], count = true, count + 1
end
print(count, next(t))

local record, key = { a = 1, b = 2, c = 3 }, nil
for _ = 1, 3 do
  key = next(record, key)
  count, record[key] = count + record[key], nil
  pause()
end
print(count, next(record, key))
