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

  local behind, ahead = {}, {} -- the commands that wait for this one, and those that it waits for
  local function finish(id, event)
    event.task, event.agent, event.host = sent[id], id, sites[sent[id]]
    sent[id], open = nil, open - 1
    log(event)
    for follower in pairs(behind) do
      pcall(agent.send, follower, { kind = "passed", host = event.host })
    end
  end

  -- A site is sent this command only once it has had the earlier ones. Their mail
  -- says when to look again; one that is killed sends none, so time does too.
  local function dispatch()
    local held = exec.held(earlier, unsent)
    for site, number in pairs(unsent) do
      local other = held[site]
      if not other then
        sent[agent.spawn(child, site, statements, key)], unsent[site] = number, nil
      elseif not ahead[other] then
        ahead[other] = pcall(agent.send, other, { kind = "behind" })
      end
    end
  end

  dispatch()
  local waited = 0
  while open > 0 do
    local pause = math.min(math.max(next(unsent) and 0.02 or 1, waited), SLOWEST)
    local message, sender = agent.receive(pause)
    local kind = type(message) == "table" and message.kind
    if sent[sender] and (kind == "done" or kind == "failed") then
      finish(sender, message)
    elseif kind == "behind" then
      behind[sender] = true
    elseif kind == "passed" and unsent[message.host] then
      dispatch()
    elseif not sender then
      waited = waited + pause
      dispatch()
      for id in pairs(sent) do
        local ok, failure = agent.join(id, 0)
        if ok == false then finish(id, { kind = "failed", reason = tostring(failure) }) end
      end
    end
  end
end
