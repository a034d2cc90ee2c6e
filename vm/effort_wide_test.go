//go:build wide

package vm_test

const (
	randomPrograms = 100
	mutations      = 20_000
	smallAgent     = 4096
)

var suiteFuel = []int{plenty, 1}
