agent.go("a")
return require("lib.tax").gross(100)
