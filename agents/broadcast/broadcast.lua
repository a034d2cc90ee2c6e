-- The broadcast agent: one cycle of the hot results of this host.
local station = require("broadcast.station")
local schedule = require("broadcast.schedule")

-- The frequent rows of the query table, each with an answer as fresh as the
-- sites allow. A query that cannot be answered is left out.
local items = {}
for _, item in ipairs(station.hot()) do
  item.length, item.idle = station.refresh(item.id)
  if item.length then items[#items + 1] = item end
end

-- Attached clients are sent only what they lack.
station.announce(items)

-- One-way listeners cannot say what they lack, so everything goes round.
local packets = station.air_time()
if packets then
  local order = schedule.square_root(items, packets)
  local index_length = station.index_length(items, order)
  station.transmit(items, schedule.with_index(order, items, index_length))
end
