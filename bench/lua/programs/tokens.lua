-- a tokenizer that goes by characters and by anchored patterns
local keywords = { select = true, from = true, where = true, ["and"] = true, order = true, by = true }
local function tokenize(text)
  local tokens, at = {}, 1
  while at <= #text do
    local c = text:sub(at, at)
    if c == " " or c == "\n" then
      at = at + 1
    elseif c:match("[%a_]") then
      local word = text:match("^[%w_]+", at)
      tokens[#tokens + 1] = { kind = keywords[word:lower()] and "keyword" or "name", text = word }
      at = at + #word
    elseif c >= "0" and c <= "9" then
      local _, last = text:find("^%d+%.?%d*", at)
      tokens[#tokens + 1] = { kind = "number", text = text:sub(at, last) }
      at = last + 1
    elseif c == "'" then
      local last = at + 1
      while text:byte(last) ~= 39 do last = last + 1 end
      tokens[#tokens + 1] = { kind = "string", text = text:sub(at + 1, last - 1) }
      at = last + 1
    else
      tokens[#tokens + 1] = { kind = "symbol", text = c }
      at = at + 1
    end
  end
  return tokens
end
local text = ("SELECT name, price * 1.25 FROM items_2 WHERE city = 'San Marino' and (qty + 10) > 300 ORDER BY name;\n"):rep(200)
local counts = { keyword = 0, name = 0, number = 0, string = 0, symbol = 0 }
for _ = 1, 80 do
  for _, token in ipairs(tokenize(text)) do counts[token.kind] = counts[token.kind] + #token.text end
end
print(counts.keyword, counts.name, counts.number, counts.string, counts.symbol)
