package sitedb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/pushdown"
)

// frontEnd returns a SQLite connection in which to run this transaction's queries.
func (t *postgresTx) frontEnd() (c *conn, err error) {
	if c = t.server.frontEnds.take(""); c == nil {
		if c, err = openConn("", ":memory:", "PRAGMA temp.cache_size=-16384"); err != nil {
			return nil, err
		}
	}
	if c.catalog != &t.catalog.catalog {
		c.catalog = &t.catalog.catalog
		c.forgetStatements()
	}
	c.SetInterrupt(t.ctx)
	if err := c.do("BEGIN"); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func constantOf(v Value) pushdown.Constant {
	switch v.kind {
	case KindInt:
		return pushdown.IntConstant(v.Int())
	case KindFloat:
		return pushdown.FloatConstant(v.Float())
	case KindText:
		return pushdown.TextConstant(v.bytes)
	}
	return pushdown.Constant{}
}

func constantsOf(values []Value) []pushdown.Constant {
	constants := make([]pushdown.Constant, len(values))
	for i, v := range values {
		constants[i] = constantOf(v)
	}
	return constants
}

// divide shares a query between the server and SQLite, if it can.
func (s *Snapshot) divide(tx *postgresTx, sql string, args []Value, partials string) *pushdown.Division {
	return pushdown.Divide(sql, constantsOf(args), pushdown.Site{
		Partials: "temp." + partials,
		Table: func(name string) *pushdown.Table {
			if t := tx.catalog.schema.Table(name); t != nil && !listed(s.temps, name) {
				return &tx.catalog.tables[t.Name].Table
			}
			return nil
		},
		IsScalar: s.conn.isScalar,
	})
}

func (c *conn) isScalar(function string) bool {
	if c.foreign.scalars == nil {
		const deterministic = 0x800
		c.foreign.scalars = map[string]bool{}
		_ = c.each("SELECT name FROM pragma_function_list GROUP BY name HAVING min(type = 's' AND flags & ?)",
			[]Value{Int(deterministic)}, func(row []Value) { c.foreign.scalars[FoldName(row[0].Text())] = true })
	}
	return c.foreign.scalars[function]
}

// finishGrouped has the server aggregate, and returns the answer made from that.
// It returns nil if the server met something that SQLite treats differently.
func (s *Snapshot) finishGrouped(tx *postgresTx, d *pushdown.Division, partials string, args []Value) (*Rows, error) {
	columns := make([]Column, len(d.Outputs))
	for i, output := range d.Outputs {
		if output.Table != "" {
			columns[i] = *tx.catalog.schema.Table(output.Table).Column(output.Column)
		}
		columns[i].Name = output.Name
	}
	if s.TempTable(partials, columns, slices.Values([][]Value{})) != nil {
		return nil, nil
	}
	if err := tx.do("SAVEPOINT grouped"); err != nil {
		return nil, err
	}
	groups, err := tx.query(d.Grouped, nil)
	if err == nil {
		err = s.conn.insert("temp."+partials, columnNames(columns), groups.all(), nil)
		err = cmp.Or(groups.Close(), err)
	}
	if errors.Is(err, ErrLocked) || s.ctx.Err() != nil {
		return nil, cmp.Or(err, s.ctx.Err())
	} else if err != nil {
		return nil, tx.do("ROLLBACK TO grouped")
	}
	rows, err := s.conn.query(d.Finish, args[:d.Params], s.policy)
	if err != nil {
		return nil, s.ctx.Err()
	}
	return rows, nil
}

// scan reads a table through a cursor on the server, so that several can be open.
func (t *postgresTx) scan(r scanRequest, hints *scanHints) (*Rows, error) {
	table := t.catalog.tables[r.table.Name]
	if table == nil || len(table.Columns) != len(r.table.Columns) {
		return nil, fmt.Errorf("table %s has been changed or dropped", r.table.Name)
	}
	conditions := slices.Clone(hints.filters)
	for _, c := range r.conditions {
		column := &table.Columns[c.column]
		var sql string
		switch {
		case c.op == "IN":
			sql = pushdown.Among(column, constantsOf(c.values))
		case c.op[0] == '<' && slices.Contains([]pushdown.Type{pushdown.Text, pushdown.Padded, pushdown.UUID}, column.Type):
			// See scanRequest.sqlite.
		default:
			sql = pushdown.Compare(column, c.op, constantOf(c.values[0]))
		}
		if sql != "" && !slices.Contains(conditions, sql) {
			conditions = append(conditions, sql)
		}
	}
	t.cursors++
	c := &batchCursor{tx: t, name: fmt.Sprint("scan", t.cursors), size: firstBatch, width: max(1, len(r.columns))}
	c.declare = fmt.Sprintf("DECLARE %s NO SCROLL CURSOR FOR %s %s; ", c.name, r.selectSQL(table.Native, conditions), hints.top)
	return &Rows{cursor: c}, nil
}

const (
	firstBatch    = 256
	maxBatchBytes = 1 << 20
)

// batchCursor fetches ever larger batches from a cursor on the server.
type batchCursor struct {
	tx      *postgresTx
	name    string
	declare string // until it has been sent
	size    int    // of the next batch; 0 after the last
	width   int
	batch   []Value
	rest    []Value // of batch, from the current row
}

func (c *batchCursor) columns() []string { return nil }

func (c *batchCursor) next() (bool, error) {
	if len(c.rest) > 0 {
		c.rest = c.rest[c.width:]
	}
	if len(c.rest) == 0 && c.size > 0 {
		if err := c.fetch(); err != nil {
			return false, err
		}
	}
	return len(c.rest) > 0, nil
}

func (c *batchCursor) fetch() error {
	t := c.tx
	results := t.wire.Exec(t.ctx, fmt.Sprintf("%s%sFETCH %d FROM %s", t.unclosed, c.declare, c.size, c.name))
	t.unclosed, c.declare, c.batch = "", "", c.batch[:0]
	var err error
	bytes := 1
	for err == nil && results.NextResult() {
		rows := &Rows{cursor: t.cursorOn(results.ResultReader())}
		for rows.Next() {
			c.batch = rows.cursor.read(c.batch)
		}
		err = rows.Err()
	}
	if err = cmp.Or(err, t.explain(results.Close())); err != nil {
		return err
	}
	for _, v := range c.batch {
		bytes += 32 + len(v.bytes)
	}
	if len(c.batch) < c.size*c.width {
		c.size = 0
	} else {
		c.size = max(1, min(4*c.size, c.size*maxBatchBytes/bytes))
	}
	c.rest = c.batch
	return nil
}

func (c *batchCursor) read(row []Value) []Value { return append(row, c.rest[:c.width]...) }

func (c *batchCursor) close() error {
	if c.declare == "" {
		c.tx.unclosed += "CLOSE " + c.name + "; " // rides with the next fetch
	}
	return nil
}
