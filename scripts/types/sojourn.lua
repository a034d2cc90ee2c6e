---@meta
-- Sojourn's Lua API, for the Lua language server. ../.luarc.json shows how to use it.

---Plain data: what mail, the store and results can hold.
---@alias Data nil|boolean|number|string|table
---@alias SQLValue nil|boolean|number|string
---@alias Row table<string, number|string>

agent = {}

---Continues on that host, waiting as long as it takes. An unknown host or a refusal raises an error.
---With a time-out, gives nil and the reason, still here, if it is certain that the agent did not arrive.
---@param host string
---@param options? { timeout: number }
---@return true? arrived
---@return string? reason
function agent.go(host, options) end

---@return string id
function agent.id() end

---@return string? id
function agent.parent() end

---The host that keeps this agent's mail and output.
---@return string host
function agent.home() end

---The host where this agent, or its first ancestor, was launched.
---@return string host
function agent.launcher() end

---Starts a child on this host, with a copy of everything that fn can reach.
---@param fn function
---@param ... any
---@return string id
function agent.spawn(fn, ...) end

---Waits for a child: true and its results, or false and its error, or nil on time-out.
---@param id string
---@param seconds? number
---@return boolean? ok
---@return Data ...
function agent.join(id, seconds) end

---Mails a value, which follows a moving agent and arrives exactly once, in order.
---@param id string
---@param value Data
function agent.send(id, value) end

---Waits for mail; nil on time-out.
---@param seconds? number
---@return Data value
---@return string? sender
function agent.receive(seconds) end

---Sleeps, through restarts of the host.
---@param seconds number
function agent.sleep(seconds) end

---Commits the step so far.
function agent.checkpoint() end

---Tells the parent that this agent is blocked, and suspends until it is resumed.
---@param reason string
---@param progress? Data
---@return Data value what it was resumed with
function agent.help(reason, progress) end

---Answers a child's call for help, waking it where it is or at another host.
---@param id string
---@param options? { at: string?, value: Data }
function agent.resume(id, options) end

---Ends an agent and its descendants.
---@param id string
function agent.kill(id) end

---Says what to do when the host is drained or short of disk. fn may go elsewhere.
---@param fn fun(reason: string)
function agent.on_help(fn) end

host = {}

---@class HostInfo
---@field name string
---@field online boolean
---@field tags string[]
---@field rtt number? seconds
---@field load number

---@return string name
function host.name() end

---@param filter? { tag: string }
---@return HostInfo[]
function host.list(filter) end

---@param table string
---@return string[] hosts the names of those that hold the table
function host.holding(table) end

---This host's key-value store.
store = {}

---@param key string
---@return Data
function store.get(key) end

---@param key string
---@param value Data
function store.put(key, value) end

---@param key string
function store.delete(key) end

---Iterates in key order.
---@param prefix? string
---@return fun(): string, Data
function store.scan(prefix) end

---This host's database. NULL reads as nil.
db = {}

---@param sql string
---@param ... SQLValue
---@return Row[]
function db.query(sql, ...) end

---Iterates over one result, even after a move or a restart.
---@param sql string
---@param ... SQLValue
---@return fun(): Row
function db.rows(sql, ...) end

---Writes exactly once, waiting out locks.
---@param sql string
---@param ... SQLValue
---@return integer changed
function db.exec(sql, ...) end

---Runs statements, each {sql, ...}, all or none and exactly once.
---@param statements SQLValue[][]
---@return integer changed
function db.transaction(statements) end

fleet = {}

---Answers as one database that held all the fleet's rows would.
---@param sql string
---@param ... SQLValue
---@return Row[] rows
---@return string[] missing sites
---@overload fun(query: { [integer]: SQLValue, timeout: number?, partial: boolean? }): Row[], string[]
function fleet.query(sql, ...) end

json = {}

---@param value Data
---@return string
function json.encode(value) end

---@param text string
---@return Data
function json.decode(text) end
