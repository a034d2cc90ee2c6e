-- require("relief"): run tasks across the fleet, with agents that take over
-- from each other when one is blocked.

local relief = {}

local OPTIONS = { timeout = "number", partial = "boolean", on_event = "function" }

local function check(tasks, options)
  if type(tasks) ~= "table" or tasks.run then
    return "relief.run takes a list of tasks, each {hosts = {...}, run = function}"
  end
  for number, task in ipairs(tasks) do
    if type(task) ~= "table" or type(task.run) ~= "function" then
      return "task " .. number .. " has no function `run`"
    elseif type(task.hosts) ~= "table" or #task.hosts == 0 then
      return "task " .. number .. " needs `hosts`, a list of the hosts that can do it"
    end
  end
  if type(options) ~= "table" then return "the options of relief.run are a table, such as {timeout = 60}" end
  for name, value in pairs(options) do
    if not OPTIONS[name] then
      return "relief.run has no option `" .. tostring(name) .. "`; it has timeout, partial and on_event"
    elseif type(value) ~= OPTIONS[name] then
      return "the option `" .. name .. "` is a " .. OPTIONS[name] .. ", not a " .. type(value)
    end
  end
  if options.timeout and not (options.timeout > 0) then
    return "the option `timeout` is a number of seconds, above zero"
  end
end

local function describe(missing)
  local parts = {}
  for i, gap in ipairs(missing) do
    local hosts = {}
    for j, tried in ipairs(gap.hosts) do
      hosts[j] = tried.name .. " (" .. tried.reason .. ")"
    end
    parts[i] = "task " .. gap.task .. " at " .. table.concat(hosts, " or ")
  end
  return "no result from " .. table.concat(parts, "; ")
end

local function manage(tasks, options)
  return require("relief.manager")(tasks, options)
end

-- Runs each task's `run(input, host)` at one of its `hosts`, and returns the
-- results in order; with options.partial, also the tasks given up on.
function relief.run(tasks, options)
  options = options or {}
  local problem = check(tasks, options)
  if problem then error(problem, 2) end

  -- The manager is a child, so the caller's mail is left alone.
  local ok, results, missing = agent.join(agent.spawn(manage, tasks, options))
  if not ok then error(results, 0) end
  if options.partial then return results, missing end
  if #missing > 0 then error(describe(missing), 2) end
  return results
end

-- Called by a task: this host cannot do it, now or later.
function relief.decline(reason)
  error({ declined = tostring(reason) })
end

return relief
