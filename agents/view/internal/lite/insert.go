package lite

import (
	"cmp"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// valuesPerInsert is enough to make the cost of starting a statement small.
const valuesPerInsert = 256

// An Inserter adds rows to a table many to a statement. They are all there only after Flush.
type Inserter struct {
	conn      *Conn
	one, many string
	width     int
	held      []sitedb.Value
}

// Inserter prepares for rows of that width. The head is a statement up to its VALUES. Unless it is told
// to FAIL rather than ABORT on a conflict, SQLite copies each old page that the statement touches.
func (c *Conn) Inserter(head string, width int) *Inserter {
	in := c.inserters[head]
	if in == nil {
		tuple, rows := "(?"+strings.Repeat(", ?", width-1)+")", max(valuesPerInsert/width, 1)
		in = &Inserter{conn: c, one: head + " VALUES " + tuple, width: width, held: make([]sitedb.Value, 0, rows*width)}
		in.many = in.one + strings.Repeat(", "+tuple, rows-1)
		c.inserters[head] = in
	}
	in.held = in.held[:0]
	return in
}

// Add takes one row.
func (in *Inserter) Add(values ...sitedb.Value) error {
	if in.held = append(in.held, values...); len(in.held) < cap(in.held) {
		return nil
	}
	all := in.held
	in.held = in.held[:0]
	return in.conn.Run(in.many, all...)
}

// Flush writes the rows that are held back.
func (in *Inserter) Flush() (err error) {
	for i := 0; i < len(in.held); i += in.width {
		err = cmp.Or(err, in.conn.Run(in.one, in.held[i:]...))
	}
	in.held = in.held[:0]
	return err
}
