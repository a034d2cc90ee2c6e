local head
for i = 1, 100000 do head = { value = i, next = head } end
pause()
local sum = 0
while head do sum, head = sum + head.value, head.next end
print(sum)
