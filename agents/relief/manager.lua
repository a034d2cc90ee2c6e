-- The manager: one agent for each task, a record table, a status table and a
-- counter. A blocked agent sends `help`; the nearest idle agent is sent `tell`
-- and takes the task over. An agent that falls silent counts as blocked.
--
-- An agent in the status table is
--   busy       on its way to a site, or at work there
--   idle       finished, and waiting where it is
--   suspended  it sent help
--   silent     its host does not answer; it may yet wake and report

local task_agent = require("relief.task")
local watch = require("relief.watch")

local REACH = { timeout = 3 } -- for a hop to a host that is not known to be online
local PATROL, SLOWEST_PATROL = 0.25, 10 -- seconds between looks at the agents
local SETTLED = 8 -- seconds without help, after which a resumed agent is known to be at work
local DEATHS = 3 -- of its agents, after which a task has failed
local CREW = 16 -- functions that one agent carries

local Manager = {}
Manager.__index = Manager

function Manager:report(kind, task, event)
  if self.on_event then
    event.kind, event.task = kind, task.number
    self.on_event(event)
  end
end

function Manager:survey()
  self.hosts = {}
  for _, known in ipairs(host.list()) do
    self.hosts[known.name] = known.online and { rtt = known.rtt or 0, load = known.load or 0 }
  end
end

-- Mail cannot carry a function, so an agent sets out with the functions of the
-- tasks that it may be told to take over: those of its crew.
local function enrol(specs)
  local tasks, crew, crews, jobs = {}, {}, {}, {}
  for number, spec in ipairs(specs) do
    if not jobs[spec.run] then
      if #crew == CREW then crew = {} end
      crew[#crew + 1] = spec.run
      crews[spec.run], jobs[spec.run] = crew, #crew
    end
    tasks[number] = {
      number = number, hosts = spec.hosts, input = spec.input,
      crew = crews[spec.run], job = jobs[spec.run],
      posts = {}, -- host -> the last agent sent there; false once the host is ruled out
      trouble = {}, -- host -> why it has not answered
    }
  end
  return tasks
end

-- The first copy not yet tried, preferring one that is online.
function Manager:untried(task)
  local offline
  for _, name in ipairs(task.hosts) do
    if task.posts[name] == nil then
      if self.hosts[name] then return name end
      offline = offline or name
    end
  end
  return offline
end

-- Sends an idle agent, or else a new one, to do the task at a site.
function Manager:assign(task, site, member, relief)
  local wait = relief and relief.wait
  local order = {
    kind = "tell", host = site, job = task.job, input = task.input, takeover = relief and true,
    within = not wait and not self.hosts[site] and REACH or nil,
  }
  if member then
    agent.send(member.id, order)
  else
    member = { id = agent.spawn(task_agent, task.crew, order), crew = task.crew, at = self.base, first = task }
    self.status[member.id] = member
  end
  member.state, member.task, member.site, member.since = "busy", task, site, watch.now()
  member.wait, member.resumed = wait, nil
  task.posts[site], self.record[task.number] = member, member.id
  return member
end

-- The idle agent at the site itself, or else the nearest by round trip, then load.
function Manager:nearest(task, site)
  local best, least
  for _, member in pairs(self.status) do
    local place = member.state == "idle" and member.crew == task.crew and self.hosts[member.at]
    if place then
      if member.at == site then return member end
      if not best or place.rtt < least.rtt or place.rtt == least.rtt and place.load < least.load then
        best, least = member, place
      end
    end
  end
  return best
end

function Manager:anyone_working()
  for _, member in pairs(self.status) do
    if member.state == "busy" and not member.wait then return true end
  end
end

-- Answers the calls for help. With no agent idle the manager waits, but not for
-- long: were every agent blocked, it would wait for ever.
function Manager:tell()
  local calls = self.calls
  self.calls = {}
  for _, call in ipairs(calls) do
    local task = call.task
    if not task.closed and task.posts[call.site] ~= false then
      local idle = not call.fresh and self:nearest(task, call.site) or nil
      if idle or call.fresh or self.clock - call.time >= PATROL or not self:anyone_working() then
        local helper = self:assign(task, call.site, idle, call)
        self:report("takeover", task, {
          agent = helper.id, host = call.site, blocked = call.blocked.id, from = call.from, reason = call.reason,
        })
      else
        self.calls[#self.calls + 1] = call
      end
    end
  end
end

function Manager:call(task, site, blocked, how)
  how.task, how.site, how.time = task, site, self.clock
  how.blocked, how.from, how.reason = blocked, blocked.site, task.trouble[blocked.site]
  task.posts[site] = { state = "called" }
  self.calls[#self.calls + 1] = how
end

function Manager:close(task)
  task.closed, task.input = true, nil
  self.counter, self.progress = self.counter - 1, self.clock
end

function Manager:give_up(task)
  local hosts = {}
  for i, name in ipairs(task.hosts) do
    hosts[i] = { name = name, reason = task.trouble[name] or "no answer" }
  end
  self.missing[#self.missing + 1] = { task = task.number, hosts = hosts }
  self:close(task)
end

-- Finds someone for a task whose agent is blocked: at another copy if there is
-- one, or else to wait for each site that may come back. An agent that stands at
-- its site needs no relief; the patrol has it try again.
function Manager:relieve(task, blocked, reason)
  local repeated = blocked.resumed and task.trouble[blocked.site] == reason
  task.trouble[blocked.site] = reason
  if not repeated then
    self:report("help", task, { agent = blocked.id, host = blocked.site, reason = reason })
  end
  local copy = self:untried(task)
  if copy then return self:call(task, copy, blocked, {}) end

  task.stalled = true
  local hope
  for _, site in ipairs(task.hosts) do
    local post = task.posts[site]
    hope = hope or post
    if post and (post.state == "silent" or post.state == "suspended" and post.at ~= site and not post.wait) then
      self:call(task, site, post, { wait = true })
    end
  end
  if not hope then self:give_up(task) end
end

-- The agent last sent to a site for an open task, as against one that was relieved there.
local function on_post(member)
  return not member.task.closed and member.task.posts[member.site] == member
end

function Manager:receive(member, message)
  local task, posted = member.task, on_post(member)
  member.at = message.host or member.at
  if message.kind == "arrived" then
    member.state, member.wait, member.since = "busy", nil, watch.now()
  elseif message.kind == "help" then
    local working = member.state == "busy"
    member.state = "suspended"
    if working and posted then self:relieve(task, member, tostring(message.reason)) end
  elseif message.kind == "done" then
    member.state = "idle"
    if not task.closed then -- only the first result of a task counts
      self.results[task.number], self.record[task.number] = message.result, member.id
      self:close(task)
      self:report("done", task, { agent = member.id, host = member.site, result = message.result })
    end
  elseif message.kind == "declined" then
    member.state = "idle"
    if not task.closed and task.posts[member.site] ~= false then
      task.posts[member.site] = false
      self:relieve(task, member, tostring(message.reason))
    end
  elseif message.kind == "failed" and not task.closed then
    if message.admin or not watch.admin() or member.first == task then
      error(member.site .. ": " .. message.reason, 0)
    end
    -- It gave up an admin's rights on a member's host; a new agent has them.
    member.state, task.trouble[member.site] = "suspended", message.reason
    self:call(task, member.site, member, { fresh = true })
  end
end

-- Why an agent cannot be heard from, or else whether it is known to be at work.
function Manager:silence(member)
  local alive, failure = agent.join(member.id, 0)
  if alive == false then
    local task = member.task
    task.deaths = (task.deaths or 0) + 1
    if task.deaths == DEATHS then error(member.site .. ": " .. tostring(failure), 0) end
    return tostring(failure)
  end

  local answers, why, gone, held = watch.ask(member.site, member.since, member.id)
  if gone then
    member.task.posts[member.site] = false
    return why
  end
  if member.at ~= member.site and member.at ~= self.base then
    local left, why_not = watch.ask(member.at, member.since, member.id)
    if left == false then return "stranded at " .. member.at .. ": " .. why_not end
  end
  if member.wait or member.state ~= "busy" then return end
  if answers == false then return why end
  return nil, answers and not held and (not member.resumed or self.clock - member.resumed > SETTLED)
end

function Manager:patrol()
  self:survey()
  for _, member in pairs(self.status) do
    if member.state ~= "silent" and on_post(member) then
      local why, working = self:silence(member)
      if why then
        member.state, member.resumed = "silent", nil
        self:relieve(member.task, member, why)
      elseif working then
        self.progress = self.clock
      elseif member.state == "suspended" and member.task.stalled then
        member.state, member.resumed = "busy", self.clock
        agent.resume(member.id)
      end
    end
  end
end

-- The manager's own clock never runs backwards, and all but stands still while
-- its host is down.
function Manager:tick(most)
  local now = watch.now()
  self.clock = self.clock + math.max(0, math.min(now - self.wall, most))
  self.wall = now
end

function Manager:run(tasks)
  self:survey()
  for _, task in ipairs(tasks) do
    for _, name in ipairs(task.hosts) do
      if self.hosts[name] == nil then
        task.posts[name], task.trouble[name] = false, "not a host of this fleet"
      end
    end
    local site = self:untried(task)
    if site then self:assign(task, site) else self:give_up(task) end
  end

  local due = math.min(PATROL, self.timeout)
  while self.counter > 0 and (self.partial or #self.missing == 0) do
    local pause = math.max(due - self.clock, 0)
    local message, sender = agent.receive(pause)
    self:tick(pause + 1)

    local member = self.status[sender]
    if member and type(message) == "table" then self:receive(member, message) end
    if self.counter > 0 and (not sender or self.clock >= due + 1) then
      self:patrol()
      if self.clock - self.progress >= self.timeout then
        for _, task in ipairs(tasks) do
          if not task.closed then self:give_up(task) end
        end
      end
      due = self.clock + math.min(math.max(PATROL, self.clock / 10), SLOWEST_PATROL, self.timeout / 4)
    end
    if self.calls[1] then
      self:tell()
      due = math.min(due, self.clock + PATROL)
    end
  end
end

-- Runs the tasks with the calling agent as their manager; it reads all of that
-- agent's mail. Returns their results, and those given up on. Without
-- options.partial it returns at the first of those.
return function(specs, options)
  -- Each task agent would carry a copy of whatever is listed here.
  local loaded = package.loaded
  loaded["relief.manager"], loaded["relief.task"], loaded["relief.watch"] = nil, nil, nil

  local self = setmetatable({
    record = {}, -- task -> the agent that has it
    status = {}, -- agent -> its state, task, site and whereabouts
    counter = #specs, -- tasks still open
    calls = {}, results = {}, missing = {},
    base = host.name(), wall = watch.now(), clock = 0, progress = 0,
    timeout = options.timeout or math.huge, partial = options.partial, on_event = options.on_event,
  }, Manager)

  local ok, failure = pcall(self.run, self, enrol(specs))
  for id in pairs(self.status) do
    agent.kill(id)
  end
  if not ok then error(failure, 0) end
  table.sort(self.missing, function(a, b) return a.task < b.task end)
  return self.results, self.missing
end
