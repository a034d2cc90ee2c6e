-- protected calls, of which some fail
local function withdraw(account, amount)
  assert(type(amount) == "number", "not an amount")
  if amount % 11 == 0 then error("unlucky") end
  if amount > account.balance then error({ short = amount - account.balance }) end
  account.balance = account.balance - amount
  return account.balance
end
local account, check = { balance = 0 }, 0
local function attempt() return withdraw(account, 3) end
local function handle(problem) return problem.short end
for i = 1, 700000 do
  account.balance = account.balance + 40
  local ok, result = pcall(withdraw, account, i % 100)
  check = check + (ok and result % 7 or type(result) == "table" and result.short or 1)
  check = check + select(2, xpcall(attempt, handle)) % 5
end
print(check)
