//go:build wide

package vm_test

const (
	randomPrograms = 500
	mutations      = 50_000
	smallAgent     = 4096
)

var suiteFuel = []int{plenty, 2000}
