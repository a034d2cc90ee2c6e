-- `hostd exec --on`: one child for each site, which waits as long as it takes to
-- get there. A write is never taken over, because it must happen once. Each
-- child goes straight to its site, so it arrives with the launcher's rights.

local exec = require("query.exec")

local SLOWEST = 10 -- seconds between attempts

local function log(event)
  print(json.encode(event))
end

local function in_fleet(site)
  for _, known in ipairs(host.list()) do
    if known.name == site then return true end
  end
end

local function apply(site, statements, key)
  local pause = 0.25
  while true do
    local arrived, refusal = pcall(agent.go, site)
    if arrived then break end
    if not in_fleet(site) then error(refusal, 0) end
    agent.sleep(pause) -- it is draining, or full
    pause = math.min(2 * pause, SLOWEST)
  end
  if not key then return db.exec(statements) end

  agent.checkpoint() -- the hop is on record before anything is written
  while true do
    local rows, before = exec.once(site, key, statements)
    if rows then return rows, before end
    agent.sleep(pause)
    agent.go(site)
  end
end

local function child(site, statements, key)
  local ok, rows, before = pcall(apply, site, statements, key)
  agent.send(agent.parent(), ok and { kind = "done", rows = rows, cached = before }
    or { kind = "failed", reason = tostring(rows) })
end

return function(sites, statements, key, earlier)
  local places, unsent, sent, open = {}, {}, {}, #sites
  for number, site in ipairs(sites) do
    places[number], unsent[site] = { site }, number
  end
  log { kind = "exec", sojourn = 1 } -- the format of this log
  log { kind = "round", round = 1, sites = places }

  local function finish(id, event)
    event.task, event.agent, event.host = sent[id], id, sites[sent[id]]
    sent[id], open = nil, open - 1
    log(event)
  end

  local waited = 0
  while open > 0 do
    -- A site is sent this command only once it has had the earlier ones.
    local held = next(unsent) and exec.held(earlier)
    for site, number in pairs(held and unsent or {}) do
      if not held[site] then
        sent[agent.spawn(child, site, statements, key)], unsent[site] = number, nil
      end
    end

    local pause = math.min(math.max(next(unsent) and 0.02 or 1, waited / 10), SLOWEST)
    local message, sender = agent.receive(pause)
    if sent[sender] and (message.kind == "done" or message.kind == "failed") then
      finish(sender, message)
    elseif not sender then
      waited = waited + pause
      for id in pairs(sent) do
        local ok, failure = agent.join(id, 0)
        if ok == false then finish(id, { kind = "failed", reason = tostring(failure) }) end
      end
    end
  end
end
