-- A slow count at each shop, which any other could do too. The demo stops a shop in the middle of it.
local function count(category)
  print(("%s starts on %s"):format(host.name(), category))
  agent.sleep(host.name() == "shop-2" and 60 or 0.5) -- so that shop-2 is still at work when it is stopped
  local n = db.query("SELECT count(*) AS n FROM products WHERE category = ?", category)[1].n
  return ("%d kinds of %s, counted at %s"):format(n, category, host.name())
end

return unpack(require("relief").run({
  { run = count, input = "coffee", hosts = { "shop-1", "shop-2" } },
  { run = count, input = "tea", hosts = { "shop-2", "shop-3" } },
  { run = count, input = "chocolate", hosts = { "shop-3", "shop-1" } },
}, { on_event = function(e)
  if e.kind == "help" then print(("help from %s: %s"):format(e.host, e.reason)) end
  if e.kind == "takeover" then print(("%s takes over from %s"):format(e.host, e.from)) end
end }))
