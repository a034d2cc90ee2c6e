return { gross = function(net) return net + net * require("lib") / 100 end }
