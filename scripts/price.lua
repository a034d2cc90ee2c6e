-- Rolls out a price to every copy of the products table: here first, then everywhere at once.
--   hostd run price.lua 7 12.50
local product, price = ...
product, price = assert(tonumber(product), "which product id?"), assert(tonumber(price), "what price?")

local function set_price(at)
  agent.go(at)
  local changed = db.exec("UPDATE products SET price = ? WHERE id = ?", price, product)
  assert(changed == 1, at .. " has no product " .. product)
end

set_price(host.name())

local children = {}
for _, holder in ipairs(host.holding("products")) do
  if holder ~= host.name() then children[holder] = agent.spawn(set_price, holder) end
end

local updated = 1
for holder, child in pairs(children) do
  local ok, problem = agent.join(child, 10)
  if ok == nil then
    print("still waiting for " .. holder)
    ok, problem = agent.join(child)
  end
  assert(ok, problem)
  updated = updated + 1
end
return updated
