-- hash tables whose string keys come and go: word counts and a bounded cache
local syllables, seed = { "ka", "lo", "mi", "ren", "tu", "sha", "vo", "ne", "dri", "pa", "zu" }, 11
local function word()
  seed = seed * 16807 % 2147483647
  return syllables[seed % 11 + 1] .. syllables[seed % 13 % 11 + 1] .. syllables[seed % 17 % 11 + 1] .. syllables[seed % 19 % 11 + 1]
end
local counts, cache, queue, oldest, newest, hits = {}, {}, {}, 1, 0, 0
for _ = 1, 500000 do
  local w = word()
  counts[w] = (counts[w] or 0) + 1
  if cache[w] then
    hits = hits + 1
  else
    newest = newest + 1
    cache[w], queue[newest] = true, w
    if newest - oldest >= 2000 then
      cache[queue[oldest]], queue[oldest] = nil, nil
      oldest = oldest + 1
    end
  end
end
local words = {}
for w in pairs(counts) do words[#words + 1] = w end
table.sort(words)
print(hits, #words, words[1000], counts[words[1000]])
