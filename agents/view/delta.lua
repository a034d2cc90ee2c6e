-- A delta agent. It starts at the source that changed, joins the change with the
-- tables of the source's peers, and from its last stop sends the warehouse only
-- the change to the view. Each peer answers as of the version that the ticket
-- names for it.
--
-- terms has an entry for each of the source's tables that changed:
--   { course = which one, and by what route, arms = { { source, peer, ... }, ... } }
-- The arms are the parts of the join that only the changed table connects. Two
-- peers that are close by are given as one arm.

local site = require("view.site")

-- Takes the change down one arm. Gives nil as soon as nothing matches.
local function walk(ticket, course, arm, stops)
  local rows
  for leg, stop in ipairs(stops) do
    if stop ~= host.name() then agent.go(stop) end
    rows = site.join(ticket, course, arm, leg, rows)
    if not rows then return nil end
  end
  return rows
end

-- Sends a child down each arm at once, and merges what they bring back.
local function fan_out(ticket, course, arms)
  local source = arms[1][1]
  if source ~= host.name() then agent.go(source) end
  local children, found = {}, {}
  for arm, stops in ipairs(arms) do
    children[arm] = agent.spawn(walk, ticket, course, arm, stops)
  end
  for arm, child in ipairs(children) do
    local ok, rows = agent.join(child)
    if not ok then error(rows, 0) end
    if not rows then return nil end
    found[arm] = rows
  end
  return site.merge(ticket, course, unpack(found))
end

return function(ticket, warehouse, terms)
  local deltas = {}
  for _, term in ipairs(terms) do
    if #term.arms == 1 then
      deltas[#deltas + 1] = walk(ticket, term.course, 1, term.arms[1])
    else
      deltas[#deltas + 1] = fan_out(ticket, term.course, term.arms)
    end
  end
  site.deliver(ticket, warehouse, unpack(deltas))
end
