-- The order in which hot results go on the air.
-- An item is {frequency = f, length = packets, idle = packets since it last began}.
local schedule = {}

-- Past this many turns, the items still unsent go last, so that a cycle
-- ends however cold and long they are.
local MAX_TURNS = 4096

-- square_root returns positions in items, filling at least `packets` packets
-- and sending every item. Each turn goes to the highest
-- (time since sent)² × frequency ÷ length. That spaces an item's copies in
-- proportion to √(length ÷ frequency), which gives the least mean wait.
function schedule.square_root(items, packets)
  local weight, began, sent = {}, {}, {}
  for i, item in ipairs(items) do
    weight[i] = math.sqrt(item.frequency / item.length)
    began[i] = -item.idle
  end

  local order, now, unsent = {}, 0, #items
  while #items > 0 and (unsent > 0 or now < packets) and #order < MAX_TURNS do
    local best, highest = nil, -1
    for i = 1, #items do
      local gain = (now - began[i]) * weight[i]
      if gain > highest then best, highest = i, gain end
    end
    order[#order + 1] = best
    began[best], now = now, now + items[best].length
    if not sent[best] then sent[best], unsent = true, unsent - 1 end
  end

  for i = 1, #items do
    if not sent[i] then order[#order + 1] = i end
  end
  return order
end

schedule.INDEX = 0

-- with_index is (1,m) indexing: the whole index goes before each m-th of the
-- data. m = √(data ÷ index) balances the wait for an index against the air
-- time that its copies take.
function schedule.with_index(order, items, index_length)
  local data = 0
  for _, i in ipairs(order) do data = data + items[i].length end
  local m = math.max(1, math.floor(math.sqrt(data / index_length) + 0.5))

  local cycle, now, due = {}, 0, 0
  for _, i in ipairs(order) do
    if now >= due then
      cycle[#cycle + 1] = schedule.INDEX
      due = (math.floor(now * m / data) + 1) * data / m
    end
    cycle[#cycle + 1] = i
    now = now + items[i].length
  end
  return cycle
end

return schedule
