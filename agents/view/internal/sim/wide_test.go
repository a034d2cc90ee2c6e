//go:build wide

package sim

func init() { seeds = 48 }
