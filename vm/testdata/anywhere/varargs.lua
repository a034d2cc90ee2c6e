local function relay(...)
  pause()
  return select("#", ...), ...
end
print(relay(nil, relay(pause(1, nil, 3, nil))))
print(#{ 0, pause(1, 2, 3) }, (pause(4, 5)))
