-- A long job that moves away when its host is drained or short of disk. Any mail ends it.
--   hostd run --detach evacuate.lua shop-1      then, at shop-1:  hostd drain
agent.on_help(function(reason)
  local here = host.name()
  for _, other in ipairs(host.list()) do
    if other.online and other.name ~= here then
      local accepted, arrived = pcall(agent.go, other.name, { timeout = 10 })
      if accepted and arrived then
        print(("left %s for %s: %s"):format(here, other.name, reason))
        return
      end
    end
  end
end)

agent.go(... or host.name())
print("working at " .. host.name())
local rounds = 0
repeat
  rounds = rounds + 1 -- the work goes here
until agent.receive(1) ~= nil
return host.name(), rounds
