// Package sim tests the real core on a fake clock, network, disk and database.
// One seed decides everything, so a failure repeats:
//
//	go test ./runtime/internal/sim -run ExactlyOnce -seeds 10000
//	go test ./runtime/internal/sim -run ExactlyOnce -seed 1234 -v
package sim
