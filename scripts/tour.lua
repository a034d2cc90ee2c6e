-- Visits every shop with a running total.
--   hostd run tour.lua
local total = 0
for _, shop in ipairs(host.list{ tag = "shop" }) do
  agent.go(shop.name) -- the loop carries on there, however long the shop takes to answer
  total = total + db.query("SELECT total(total) AS sales FROM orders")[1].sales
  print(("%s: %.2f so far"):format(host.name(), total))
end
return total
