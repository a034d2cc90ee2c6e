//go:build wide

package sim

func init() { seeds, steps = 48, 2500 }
