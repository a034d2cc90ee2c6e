package query

import (
	"fmt"

	"github.com/sojourn-agents/sojourn/agents/internal/cache"
	"github.com/sojourn-agents/sojourn/agents/internal/catalog"
	"github.com/sojourn-agents/sojourn/agents/internal/plan"
	"github.com/sojourn-agents/sojourn/transport/wire"
	"github.com/sojourn-agents/sojourn/vm"
)

// The records in this file cross Lua as strings, and so are stored in snapshots
// and sent in mail. Each is a version byte, then the record in the wire encoding.
const formatVersion = 1

// order is all that a manager needs to plan a query again, anywhere.
type order struct {
	Request plan.Request
	Tables  []catalog.Table
	// Attended means that the asker waits at the manager's host, and merges the
	// results itself, straight to its user.
	Attended  bool
	Cacheable bool // its tasks may be looked up in the query table, and kept there
}

// assignment is a task as its agent carries it.
type assignment struct {
	Work        []byte
	Store       bool // it reads _store
	Copies      []copyCheck
	InlineLimit int
	Durable     bool // the batch must survive a power cut at the manager's host
}

// copyCheck names what a site's copy must match before the site may read it.
type copyCheck struct {
	Table, Primary string
	Sum            [2]uint64
}

// ticket is what the manager keeps of a task, to know its result by.
type ticket struct {
	Hosts, Parts []string
	Keep         bool      // its finding goes into the query table,
	Key          cache.Key // under this key
}

// finding is what a site found: a batch, or which of its copies are stale.
type finding struct {
	Site  string
	Stale []string
	Rows  int64
	Batch parcel
	// The versions of what was read; "" if not read, or not proved.
	Version, StoreVersion string
	Volatile              bool // it read a view that uses the time or random()
}

// result is a task's ticket and finding. A missing task has no Site.
type result struct {
	Ticket  ticket
	Finding finding
}

// parcel is a batch: the bytes themselves, or a file in the spool of the manager's host.
type parcel struct {
	Inline []byte
	Name   string // the hash of the file's content
	Size   int64
}

// answer is what a manager returns: the rows, or for an attended query the
// results to be merged.
type answer struct {
	Columns []string
	Rows    parcel
	Merged  bool
	Sources []cache.Source // of the merged rows
	Results []result
}

func encode[T any](record T) string {
	return string(rune(formatVersion)) + string(wire.Marshal(record))
}

func decode[T any](data string) (record T, err error) {
	if data == "" || data[0] != formatVersion {
		return record, fmt.Errorf("a part of the query is not in format %d; run the same version of hostd at every host", formatVersion)
	}
	return wire.Unmarshal[T]([]byte(data[1:]))
}

func argument[T any](c *vm.Call, position int) (record T, err error) {
	data, err := c.String(position)
	if err != nil {
		return record, err
	}
	return decode[T](data)
}

func luaList(items []string) vm.Value {
	list := vm.NewTable(len(items), 0)
	for _, item := range items {
		list.Append(vm.String(item))
	}
	return list.Value()
}
