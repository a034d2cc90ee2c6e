-- Takes a computation to the idlest host that answers; of equals, the nearest.
--   hostd run least_loaded.lua 100000
local up_to = tonumber((...)) or 100000

local hosts = host.list()
table.sort(hosts, function(a, b)
  if a.load ~= b.load then return a.load < b.load end
  return (a.rtt or 0) < (b.rtt or 0)
end)
for _, candidate in ipairs(hosts) do
  if candidate.online then
    local accepted, arrived = pcall(agent.go, candidate.name, { timeout = 5 }) -- a draining host refuses
    if accepted and arrived then break end
  end
end

local primes, composite = 0, {}
for n = 2, up_to do
  if not composite[n] then
    primes = primes + 1
    for multiple = n * n, up_to, n do composite[multiple] = true end
  end
end
return { host = host.name(), primes = primes }
