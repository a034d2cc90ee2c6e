// Package scripts holds example agents to copy, and the data of the demo that they run on.
package scripts

import "embed"

// Files are the examples, and under demo/ what only the demo needs.
//
//go:embed *.lua demo
var Files embed.FS
