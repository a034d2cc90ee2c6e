-- Counts each category's products in parallel. Any holder of the table can do any of the tasks,
-- so when one is out of reach its task is taken over at another.
--   hostd run fanout.lua coffee tea
local holders = host.holding("products")
assert(#holders > 0, "no host has a table of products")

local tasks = {}
for i, category in ipairs{ ... } do
  table.insert(holders, table.remove(holders, 1)) -- each task prefers a different holder
  tasks[i] = {
    hosts = { unpack(holders) },
    run = function()
      local found = db.query("SELECT count(*) AS n FROM products WHERE category = ?", category)
      return { category = category, products = found[1].n, counted_at = host.name() }
    end,
  }
end
return unpack(require("relief").run(tasks))
