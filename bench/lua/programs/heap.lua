-- shortest paths with a binary heap
local function push(heap, item)
  local i = #heap + 1
  heap[i] = item
  while i > 1 do
    local parent = math.floor(i / 2)
    if heap[parent].cost <= item.cost then break end
    heap[i], heap[parent] = heap[parent], item
    i = parent
  end
end
local function pop(heap)
  local top, item = heap[1], table.remove(heap)
  local n, i = #heap, 1
  if n == 0 then return top end
  while 2 * i <= n do
    local child = 2 * i
    if child < n and heap[child + 1].cost < heap[child].cost then child = child + 1 end
    if item.cost <= heap[child].cost then break end
    heap[i], i = heap[child], child
  end
  heap[i] = item
  return top
end
local size, seed, edges = 20000, 3, {}
for from = 1, size do
  edges[from] = {}
  for _ = 1, 5 do
    seed = seed * 16807 % 2147483647
    table.insert(edges[from], { to = seed % size + 1, length = seed % 97 + 1 })
  end
end
local check = 0
for source = 1, 6 do
  local best, heap = { [source] = 0 }, { { node = source, cost = 0 } }
  while #heap > 0 do
    local here = pop(heap)
    if here.cost == best[here.node] then
      for _, edge in ipairs(edges[here.node]) do
        local cost = here.cost + edge.length
        if cost < (best[edge.to] or math.huge) then
          best[edge.to] = cost
          push(heap, { node = edge.to, cost = cost })
        end
      end
    end
  end
  for _, cost in pairs(best) do check = check + cost end
end
print(check)
