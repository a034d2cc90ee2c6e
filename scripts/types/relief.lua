---@meta relief

local relief = {}

---@class Task
---@field hosts string[] where it can run, best first
---@field run fun(): Data

---Runs the tasks in parallel. A task that is blocked is taken over at another of its hosts.
---@param tasks Task[]
---@param options? table
---@return Data[] results in the order of the tasks
function relief.run(tasks, options) end

return relief
