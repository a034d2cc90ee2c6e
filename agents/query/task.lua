-- What a task agent does at a site: all of that site's subqueries, on one
-- snapshot of its database. An error in the SQL is no block; it fails the query.

local site = require("query.site")

return function(work, place)
  while true do
    if host.name() ~= place then agent.go(place) end
    local found, why, for_good = site.run(work)
    if found then return found end
    if for_good then require("relief").decline(why) end
    agent.help(why) -- the database is locked, or the batch could not be delivered
  end
end
