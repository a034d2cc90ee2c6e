-- Workers roam, count and write home; a helper gets stuck; a runaway is killed.
local hosts, workers, rounds = ...

local function anywhere() return hosts[math.random(#hosts)] end

-- Refusals and forced moves raise errors, and leave nothing done.
local function persist(fn)
  while true do
    local ok, result = pcall(fn, host.name())
    if ok then return result end
    assert(result:find("moved from") or result:find("refused"), result)
    agent.sleep(0.02)
  end
end

-- It is sent bursts by its siblings, and reads them a few at a time in different places.
local tally = agent.spawn(function()
  local heard, left = {}, workers * rounds * 3
  while left > 0 do
    local n, sender = agent.receive()
    heard[sender], left = (heard[sender] or 0) + 1, left - 1
    assert(n == heard[sender], "a burst is out of order")
    if math.random(8) == 1 then persist(function() return agent.go(anywhere()) end) end
    if math.random(4) == 1 then agent.sleep(0) end
  end
  assert(agent.receive(0.3) == nil, "a burst came twice")
end)

local function worker(name, ballast)
  local added = {}
  for round = 1, rounds do
    persist(function() return agent.go(anywhere(), math.random(3) == 1 and { timeout = 0.03 } or nil) end)
    local here = persist(function(here)
      local count = store.get("count") or 0
      for _ = 1, math.random(8) == 1 and 2e5 or 0 do end -- long enough to be overtaken
      store.put("count", count + 1)
      return here
    end)
    added[here] = (added[here] or 0) + 1
    print(name .. " " .. round)
    agent.send(agent.parent(), round)
    for i = 2, 0, -1 do agent.send(tally, 3 * round - i) end
    if round % 2 == 0 then
      persist(function() return db.exec(name .. " " .. round) end)
      assert(agent.receive() == round - 1)
    elseif math.random(3) == 1 then
      agent.checkpoint()
    end
  end
  return added, #ballast
end

local children, heard = {}, {}
for i = 1, workers do
  children[i] = agent.spawn(worker, "w" .. i, ("x"):rep(i == 1 and math.random(3) == 1 and 60000 or 10))
end
local stuck = agent.spawn(function()
  persist(function() return agent.go(anywhere()) end)
  while true do
    local ok, answer = pcall(agent.help, "stuck")
    if ok then return answer end
  end
end)
local runaway = agent.spawn(function()
  agent.spawn(function() while true do agent.sleep(0.3) end end)
  while true do persist(function() return agent.go(anywhere()) end) end
end)

local letters, answer = 0, nil
while letters < workers * rounds or not answer do
  local mail, sender = agent.receive(0.2)
  if type(mail) == "number" then
    heard[sender] = (heard[sender] or 0) + 1
    assert(mail == heard[sender], "mail out of order")
    if mail % 2 == 1 then agent.send(sender, mail) end
    letters = letters + 1
    if letters == 2 then agent.kill(runaway) end
    if math.random(4) == 1 then persist(function() return agent.go(anywhere()) end) end
  elseif mail and mail.reason == "stuck" then
    agent.resume(stuck, { at = anywhere(), value = "freed" })
  elseif not answer then
    answer = select(2, agent.join(stuck, 0))
  end
end
assert(answer == "freed", answer)
assert(select(2, agent.join(runaway)):find("killed"))

assert(agent.join(tally))

local total = {}
for _, child in ipairs(children) do
  local ok, added = agent.join(child)
  assert(ok, added)
  for here, n in pairs(added) do total[here] = (total[here] or 0) + n end
end
repeat
  local mail = agent.receive(0)
  assert(type(mail) ~= "number", "mail came twice")
until not mail
return total
