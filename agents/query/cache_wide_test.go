//go:build wide

package query_test

func init() { staleSeeds, staleSteps = 3, 100 }
