-- Posts a watcher at every shop, which mails home each new order above a limit. Runs until killed.
--   hostd run watch.lua 500 60
local limit, seconds = ...
limit, seconds = assert(tonumber(limit), "above what total?"), tonumber(seconds) or 60

local function watch(shop)
  agent.go(shop)
  local seen = db.query("SELECT coalesce(max(id), 0) AS id FROM orders")[1].id
  print("watching " .. shop)
  while true do
    agent.sleep(seconds) -- on disk, and through restarts
    for order in db.rows("SELECT id, total FROM orders WHERE id > ? ORDER BY id", seen) do
      seen = order.id
      if order.total > limit then
        agent.send(agent.parent(), { shop = shop, id = order.id, total = order.total })
      end
    end
  end
end

for _, shop in ipairs(host.list{ tag = "shop" }) do agent.spawn(watch, shop.name) end

while true do
  local mail = agent.receive()
  if mail.kind == "help" then
    print(("the watcher at %s waits: %s"):format(mail.host, mail.reason))
  else
    print(("%s: order %d came to %.2f"):format(mail.shop, mail.id, mail.total))
  end
end
