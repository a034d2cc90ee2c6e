-- Records a recall at every shop, exactly once, and counts the items that each has sold.
-- A shop that is offline holds up no other, and gets the recall when it is back.
--   hostd run --detach recall.lua 7 "loose lid"
local product, reason = ...
product = assert(tonumber(product), "which product id?")

local function recall_at(shop)
  agent.go(shop)
  db.exec("INSERT INTO recalls (product_id, reason) VALUES (?, ?)", product, reason)
  print(shop .. " has the recall")
  return db.query("SELECT total(quantity) AS n FROM orders WHERE product_id = ?", product)[1].n
end

-- One child to a shop: an agent that has been on a member's host may no longer write at others.
local children = {}
for _, shop in ipairs(host.list{ tag = "shop" }) do
  children[shop.name] = agent.spawn(recall_at, shop.name)
end

local sold = {}
for shop, child in pairs(children) do
  sold[shop] = select(2, assert(agent.join(child)))
end
return sold
