-- The console's agent. Between lines it calls for help, with the last line's results as its
-- progress, and the next line is the value it is resumed with. That leaves its mail to the user.
local PROMPT = ...

-- The user's lines share our globals and may overwrite any of them.
local repl, help = require("repl"), agent.help
local _G, error, getmetatable, next, pcall, select, tostring, type = _G, error, getmetatable, next, pcall, select, tostring, type
local concat, sort, format, gsub, match = table.concat, table.sort, string.format, string.gsub, string.match

local MAX_DEPTH, MAX_FIELDS = 6, 200

local function global_names()
  local set = {}
  for name in next, _G do set[name] = true end
  return set
end

local built_in = global_names()

local function is_name(key) return type(key) == "string" and match(key, "^[%a_][%w_]*$") end

local function is_ordinary_table(value)
  local meta = getmetatable(value)
  return type(value) == "table" and not (type(meta) == "table" and meta.__tostring)
end

local function is_names(value)
  if not is_ordinary_table(value) then return false end
  local count = 0
  for index, name in next, value do
    count = count + 1
    if index ~= count or type(name) ~= "string" then return false end
  end
  return true
end

local SCALAR = { string = true, number = true, boolean = true }

-- Rows are a list of tables that hold, under names, only scalars and lists of strings.
local function is_rows(value)
  if not is_ordinary_table(value) then return false end
  local count, cells = 0, 0
  for index, row in next, value do
    count = count + 1
    if index ~= count or not is_ordinary_table(row) then return false end
    for column, cell in next, row do
      if type(column) ~= "string" or not (SCALAR[type(cell)] or is_names(cell)) then return false end
      cells = cells + 1
    end
  end
  return cells > 0
end

local function literal(value, depth, enclosing)
  if type(value) == "string" then return (gsub(format("%q", value), "\\\n", "\\n")) end
  if not is_ordinary_table(value) then return tostring(value) end
  if enclosing[value] or depth > MAX_DEPTH then return "{...}" end
  enclosing[value] = true
  local fields, position = {}, 1
  for key, field in next, value do
    if #fields == MAX_FIELDS then
      fields[#fields + 1] = "..."
      break
    end
    local text = literal(field, depth + 1, enclosing)
    if key == position then
      position = position + 1
    else
      text = (is_name(key) and key or "[" .. literal(key, depth + 1, enclosing) .. "]") .. " = " .. text
    end
    fields[#fields + 1] = text
  end
  enclosing[value] = nil
  return "{" .. concat(fields, ", ") .. "}"
end

local function describe(value)
  return type(value) == "string" and value or literal(value, 1, {})
end

-- Each result becomes rows or text.
local function results(...)
  local values, shown = { ... }, {}
  for i = 1, select("#", ...) do
    shown[i] = is_rows(values[i]) and values[i] or describe(values[i])
  end
  return shown
end

local function evaluate(line)
  local chunk, problem = repl.load(line, "console")
  if not chunk then return { error = problem } end
  local ok, outcome = repl.guard(function() return results(chunk()) end)
  if ok then return { results = outcome } end
  return { error = select(2, repl.guard(describe, outcome)) }
end

-- The user's globals and their fields, for completion.
local function names()
  local found = {}
  for name, value in next, _G do
    if not built_in[name] and is_name(name) then
      found[#found + 1] = name
      local fields = 0
      for key in next, type(value) == "table" and value or {} do
        fields = fields + 1
        if fields > MAX_FIELDS then break end
        if is_name(key) then found[#found + 1] = name .. "." .. key end
      end
    end
  end
  return found
end

-- Removes every global but those in keep, and says which.
local function drop_globals(keep)
  local dropped = {}
  for name in next, _G do
    if not keep[name] then _G[name], dropped[#dropped + 1] = nil, tostring(name) end
  end
  sort(dropped)
  return concat(dropped, ", ")
end

local function ask(answer)
  answer.names = names()
  return help(PROMPT, answer)
end

-- Gives the answer and waits for a line. That takes an agent that is small enough to be saved.
local function next_line(answer, earlier)
  local ok, outcome = pcall(ask, answer)
  if ok then return outcome end
  local problem = gsub(tostring(outcome), "^.*the progress is", "the result is")
  problem = answer.error or gsub(problem, "^.*: it is", "the console's agent is")
  ok, outcome = pcall(ask, { error = problem })
  if ok then return outcome end
  for _, keep in next, { earlier, built_in } do
    ok, outcome = pcall(ask, { error = problem .. "\nTo go on, the console has dropped: " .. drop_globals(keep) })
    if ok then return outcome end
  end
  error(outcome, 0)
end

-- Without a handler, a host in trouble would suspend the prompt.
local go, home, print = agent.go, agent.home(), print
agent.on_help(function(reason)
  local accepted, arrived = pcall(go, home, { timeout = 5 })
  print(format("this host raised help (%s)%s", reason, accepted and arrived and "; the console is at " .. home or ""))
end)

local line = next_line({}, built_in)
while true do
  local earlier = global_names()
  line = next_line(type(line) == "string" and evaluate(line) or {}, earlier)
end
