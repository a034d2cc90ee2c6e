print(xpcall(function()
  pause()
  error("first", 0)
end, function(message) return pause(message) .. ", then " .. pause("handled") end))
