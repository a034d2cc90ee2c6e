-- A task agent. It goes to a site, does a task there, reports to its manager
-- and stays, idle, until it is told to take over from an agent that is blocked.
--
-- Everything this function can reach is copied into each agent, so it reaches
-- nothing of the manager's: its work comes in `jobs` and its orders by mail.

local admin = require("relief.watch").admin

local function reach(order)
  while host.name() ~= order.host do
    local ok, arrived, why = pcall(agent.go, order.host, order.within)
    if not (ok and arrived) then
      agent.help(ok and why or arrived) -- suspends until the manager says to try again
    end
  end
end

return function(jobs, order)
  local manager = agent.parent()
  while true do
    reach(order)
    if order.takeover then
      agent.send(manager, { kind = "arrived", host = order.host })
      agent.checkpoint()
    end

    local ok, failure = pcall(function()
      local result = jobs[order.job](order.input, order.host)
      local sent, why = pcall(agent.send, manager, { kind = "done", host = host.name(), result = result })
      if not sent then error("the task's result cannot be sent: " .. why, 0) end
    end)
    if not ok and type(failure) == "table" and failure.declined then
      agent.send(manager, { kind = "declined", host = host.name(), reason = failure.declined })
    elseif not ok then
      agent.send(manager, { kind = "failed", host = host.name(), reason = tostring(failure), admin = admin() })
    end

    local sender
    repeat
      order, sender = agent.receive()
    until sender == manager and order.kind == "tell"
  end
end
