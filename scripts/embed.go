// Package scripts holds example agents to copy, and the data of the demo that they run on.
package scripts

import "embed"

// Files are the examples, and under demo/ the SQL that fills the demo's hosts.
//
//go:embed *.lua demo/*.sql
var Files embed.FS
