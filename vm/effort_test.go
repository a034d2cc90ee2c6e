//go:build !wide

package vm_test

const (
	randomPrograms = 10
	mutations      = 1000
	smallAgent     = 500 // bytes of snapshot, up to which an agent moves at every chance
)

var suiteFuel = []int{1_000_000}
