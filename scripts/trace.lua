-- Follows a serial number from site to site. Each site knows only where it sent the item next.
--   hostd run trace.lua SN-1001
local serial = assert(..., "which serial number?")

agent.go(agent.launcher()) -- detached from a dial-out host, it starts at a listening one
local route, since = { host.name() }, ""
while true do
  local transfer = db.query([[
    SELECT sent_to, sent_on FROM transfers
    WHERE serial = ? AND sent_on > ? ORDER BY sent_on LIMIT 1]], serial, since)[1]
  if not transfer then break end
  print(("%s sent it to %s on %s"):format(host.name(), transfer.sent_to, transfer.sent_on))
  agent.go(transfer.sent_to)
  route[#route + 1], since = host.name(), transfer.sent_on
end
return route
