local inner = coroutine.create(function(a)
  for i = 1, 3 do a = a + coroutine.yield(pause(a * i)) end
  error("spent", 0)
end)
local outer = coroutine.wrap(function()
  while true do coroutine.yield(coroutine.resume(inner, pause(2))) end
end)
for _ = 1, 5 do print(pause(outer())) print(coroutine.status(inner)) end
