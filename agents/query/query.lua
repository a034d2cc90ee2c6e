-- The manager of one query. Go parses the SQL and moves the rows; here they are
-- strings that stand for a plan, a task and a batch. This script has each round
-- of tasks done by task agents (see relief), and then has the results merged.

local manage = require("relief.manager")
local sql = require("query.manager")
local subqueries = require("query.task")

local function log(event)
  print(json.encode(event))
end

return function(query, options)
  local results, rounds = {}, 0
  local loaded = package.loaded -- which each task agent would carry
  loaded["query"], loaded["query.manager"], loaded["query.task"], loaded["query.site"] = nil, nil, nil, nil

  -- The batches are brought to this agent's home, so that is where it reads them.
  local function at_home()
    if host.name() ~= agent.home() then agent.go(agent.home()) end
  end

  local function take(task, found, event)
    at_home()
    local result = sql.accept(query, task.ticket, found.finding)
    event.result, event.rows, event.bytes, event.stale = nil, found.rows, found.bytes, found.stale
    if options.each then
      event.answer = sql.answer_of_one(query, result)
    else
      results[#results + 1] = result
    end
    return event
  end

  local function round(tasks)
    rounds = rounds + 1
    local sites, misses = {}, {}
    for number, task in ipairs(tasks) do
      task.number, task.run, sites[number] = number, subqueries, task.hosts
    end
    log { kind = "round", round = rounds, sites = sites }

    -- Only what the query table lacks gets an agent.
    for number, task in ipairs(tasks) do
      if task.hit then
        log(take(task, task.hit, { kind = "done", task = number, host = task.hit.site, cached = true }))
      else
        misses[#misses + 1] = task
      end
    end

    function options.on_event(event)
      local task = misses[event.task]
      event.task = task.number
      log(event.result and take(task, event.result, event) or event)
    end

    local _, missing = manage(misses, options)
    for _, gap in ipairs(missing) do
      local task = misses[gap.task]
      log { kind = "missing", task = task.number, hosts = gap.hosts }
      results[#results + 1] = sql.accept(query, task.ticket)
    end
    if #missing > 0 and not options.partial then
      error(sql.lacking(json.encode(missing)), 0)
    end
  end

  log { kind = "query", sojourn = 1 } -- the format of this log
  repeat
    at_home()
    local tasks = sql.next_round(query, results)
    if #tasks > 0 then round(tasks) end
  until #tasks == 0 or options.each
  return sql.answer(query, options.each and {} or results)
end
