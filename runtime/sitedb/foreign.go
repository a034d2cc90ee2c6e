package sitedb

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// A foreign table is one that SQLite reads from elsewhere, as a virtual table: each
// table of a PostgreSQL site, and each mounted table. Its source may leave out rows
// that a query cannot want, and SQLite still tests every row that it gets.

// foreignTables is a connection's knowledge of them.
type foreignTables struct {
	schema   *Schema
	origins  map[*Table]*DB
	snapshot *Snapshot
	hints    *scanHints      // of the statement that is running
	scalars  map[string]bool // the deterministic functions that are not aggregates
}

// scanHints is what was learned from the whole of a statement.
type scanHints struct {
	filters []string // PostgreSQL conditions, if it reads just one table
	top     string   // likewise, ORDER BY and LIMIT
	rowIDs  bool     // its plan tells rows apart by rowid, which only a spool has
}

// offerForeign makes each table that has an origin readable through c.
func (c *conn) offerForeign(schema *Schema, origin func(*Table) *DB) error {
	if c.foreign.schema == schema {
		return nil
	}
	c.forgetStatements()
	for t := range c.foreign.origins {
		if err := c.setModule(t.Name, nil); err != nil {
			return err
		}
	}
	c.foreign.schema, c.foreign.origins = schema, map[*Table]*DB{}
	for _, t := range schema.Tables {
		from := origin(t)
		if from == nil {
			continue
		}
		c.foreign.origins[t] = from
		err := c.setModule(t.Name, func(raw *sqlite3.Conn, _, _, _ string, _ ...string) (*foreignTable, error) {
			return &foreignTable{c, t, from}, raw.DeclareVTab("CREATE TABLE t (" + declareColumns(t.Columns) + ")")
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// setModule defines a table by its module alone, which writes nothing to the schema.
func (c *conn) setModule(name string, connect sqlite3.VTabConstructor[*foreignTable]) error {
	return sqlite3.CreateModule(c.Conn, name, nil, connect) //nolint:staticcheck // its successor needs Go 1.27
}

var mayNeedRowIDs = regexp.MustCompile(`(?i)\b(or|right|full)\b`)

// planForeign prepares a query, whose rows have not been stepped, for foreign tables.
func (s *Snapshot) planForeign(rows *Rows, sql string, args []Value) (*Rows, error) {
	hints := &rows.cursor.(*sqliteCursor).hints
	if tx, ok := s.tx.(*postgresTx); ok {
		partials := fmt.Sprint("_partials_", len(s.temps), "_")
		d := s.divide(tx, sql, args, partials)
		if d != nil {
			hints.filters, hints.top = d.Filters, d.Top
		}
		// Making a table would abort a statement that is under way.
		if d != nil && d.Grouped != "" && !slices.ContainsFunc(s.open, func(r *Rows) bool { return r.cursor != nil }) {
			if finished, err := s.finishGrouped(tx, d, partials, args); finished != nil || err != nil {
				if _ = rows.Close(); err == nil {
					finished.names = rows.names
				}
				return finished, err
			}
		}
	}
	if mayNeedRowIDs.MatchString(sql) {
		_ = s.conn.each("EXPLAIN QUERY PLAN "+sql, args, func(row []Value) {
			step := row[3].Text()
			hints.rowIDs = hints.rowIDs || step == "MULTI-INDEX OR" || strings.HasPrefix(step, "RIGHT-JOIN")
		})
	}
	return rows, nil
}

type foreignTable struct {
	conn  *conn
	table *Table
	from  *DB
}

var constraintOps = map[sqlite3.IndexConstraintOp]string{
	sqlite3.INDEX_CONSTRAINT_EQ: "=",
	sqlite3.INDEX_CONSTRAINT_LT: "<", sqlite3.INDEX_CONSTRAINT_LE: "<=",
	sqlite3.INDEX_CONSTRAINT_GT: ">", sqlite3.INDEX_CONSTRAINT_GE: ">=",
}

// BestIndex writes a plan as words: the mask of columns used, then a column and an
// operator for each argument.
func (t *foreignTable) BestIndex(info *sqlite3.IndexInfo) error {
	plan := []string{strconv.FormatUint(info.ColumnsUsed, 16)}
	rows, cost := 1e5, 1e6
	for i, c := range info.Constraint {
		op := constraintOps[c.Op]
		if !c.Usable || op == "" || c.Column < 0 || !strings.EqualFold(info.Collation(i), "BINARY") {
			continue
		}
		switch {
		case op != "=":
			rows, cost = rows/3, cost/2
		case info.In(i, 1):
			op, rows, cost = "IN", rows/100, cost/20
		case t.indexed(c.Column):
			rows, cost = rows/1e4, cost/2e3
		default:
			rows, cost = rows/100, cost/20
		}
		plan = append(plan, strconv.Itoa(c.Column), op)
		info.ConstraintUsage[i].ArgvIndex = len(plan) / 2
	}
	info.IdxStr, info.EstimatedRows, info.EstimatedCost = strings.Join(plan, " "), int64(rows)+1, cost+100
	return nil
}

func (t *foreignTable) indexed(column int) bool {
	name := t.table.Columns[column].Name
	if tx, ok := t.conn.foreign.snapshot.tx.(*postgresTx); ok && t.from == t.conn.foreign.snapshot.db {
		return slices.Contains(tx.catalog.tables[t.table.Name].indexed, name)
	}
	return name == t.table.RowIDColumn || slices.ContainsFunc(t.table.Unique, func(k Key) bool { return k.Columns[0] == name })
}

func (t *foreignTable) Open() (sqlite3.VTabCursor, error) {
	return &foreignCursor{foreignTable: t, position: make([]int, len(t.table.Columns))}, nil
}

// scanRequest asks for some columns of at least the rows that meet its conditions.
type scanRequest struct {
	table      *Table
	columns    []int
	conditions []condition
}

type condition struct {
	column int
	op     string
	values []Value // one, unless op is IN
}

func (r scanRequest) columnList() []Column {
	list := make([]Column, len(r.columns))
	for i, column := range r.columns {
		list[i] = r.table.Columns[column]
	}
	return list
}

func (r scanRequest) selectSQL(from string, conditions []string, extra ...string) string {
	outputs := cmp.Or(quoteNames(columnNames(r.columnList())), "1")
	sql := "SELECT " + strings.Join(append([]string{outputs}, extra...), ", ") + " FROM " + from
	if len(conditions) > 0 {
		sql += " WHERE " + strings.Join(conditions, " AND ")
	}
	return sql
}

// sqlite renders the conditions that mean the same in another SQLite database. Where
// a value came from a numeric column, the query converts this column's text to
// numbers before it compares, and numbers come before all text.
func (r scanRequest) sqlite() (conditions []string, args []Value) {
	for _, c := range r.conditions {
		column := r.table.Columns[c.column]
		numeric := column.Affinity != AffinityText && column.Affinity != AffinityBlob
		anyNumber := slices.ContainsFunc(c.values, func(v Value) bool { return v.kind == KindInt || v.kind == KindFloat })
		if len(args)+len(c.values) > MaxParams || !numeric && (anyNumber || c.op[0] == '<') {
			continue
		}
		marks := strings.TrimSuffix(strings.Repeat("?,", len(c.values)), ",")
		conditions = append(conditions, fmt.Sprintf("%s COLLATE BINARY %s (%s)", QuoteName(column.Name), c.op, marks))
		args = append(args, c.values...)
	}
	return conditions, args
}

// scan reads a table that is in the snapshot's own database.
func (s *Snapshot) scan(r scanRequest, hints *scanHints) (*Rows, error) {
	if tx, ok := s.tx.(*postgresTx); ok {
		return tx.scan(r, hints)
	}
	conditions, args := r.sqlite()
	return s.conn.query(r.selectSQL(r.table.Native, conditions), args, nil)
}

type foreignCursor struct {
	*foreignTable
	position []int // of each column in row
	rows     *Rows
	row      []Value // nil at the end
	buffer   []Value
	spooled  bool // row ends with a rowid

	// The last search of the spool, if it took every argument as it came.
	lastPlan, lastSQL string
	lastArgs          []Value
}

// fail keeps an error whole, since SQLite passes on only its text.
func (c *foreignCursor) fail(err error) error {
	if err != nil {
		c.conn.refusal = err
	}
	return err
}

func (c *foreignCursor) Filter(_ int, plan string, args ...sqlite3.Value) (err error) {
	_ = c.Close()
	if c.repeats(plan, args) {
		return c.start(c.conn.foreign.snapshot.spool.conn.query(c.lastSQL, c.lastArgs, nil))
	}
	c.lastPlan = ""
	request, possible, err := c.request(plan, args)
	if c.row = nil; err != nil || !possible {
		return c.fail(err)
	}
	foreign := &c.conn.foreign
	source, err := foreign.snapshot.of(c.from)
	if err != nil {
		return c.fail(err)
	}
	indexed := slices.ContainsFunc(request.conditions, func(k condition) bool { return k.op == "=" && c.indexed(k.column) })
	spool := &foreign.snapshot.spool
	if c.spooled, err = spool.wanted(source, request, plan, indexed, foreign.hints); err != nil {
		return c.fail(err)
	}
	if !c.spooled {
		return c.start(source.scan(request, foreign.hints))
	}
	if c.lastSQL, c.lastArgs, err = spool.search(source, request, plan, foreign.hints); err != nil {
		return c.fail(err)
	}
	if len(c.lastArgs) == len(args) && !strings.Contains(plan, "IN") {
		c.lastPlan = plan
	}
	return c.start(spool.conn.query(c.lastSQL, c.lastArgs, nil))
}

// repeats reports whether a search is the last one with other values of the same
// kinds, as in the inner loop of a join, and takes those values.
func (c *foreignCursor) repeats(plan string, args []sqlite3.Value) bool {
	if plan != c.lastPlan {
		return false
	}
	for i, arg := range args {
		v := ArgValue(arg)
		if v.kind != c.lastArgs[i].kind {
			return false
		}
		c.lastArgs[i] = v
	}
	return true
}

func (c *foreignCursor) start(rows *Rows, err error) error {
	if err != nil {
		return c.fail(err)
	}
	rows.quiet, rows.row = true, c.buffer
	c.rows = rows
	return c.Next()
}

// request reads a plan. possible is false if no row can match.
func (c *foreignCursor) request(plan string, args []sqlite3.Value) (r scanRequest, possible bool, err error) {
	words := strings.Fields(plan)
	used, _ := strconv.ParseUint(words[0], 16, 64)
	r.table = c.table
	for i := range c.table.Columns {
		if used>>min(i, 63)&1 != 0 {
			c.position[i] = len(r.columns)
			r.columns = append(r.columns, i)
		}
	}
	for i, arg := range args {
		k := condition{op: words[2*i+2]}
		k.column, _ = strconv.Atoi(words[2*i+1])
		if k.op != "IN" {
			k.values = []Value{ArgValue(arg)}
		} else if k.values, err = inList(arg); err != nil {
			return r, false, err
		}
		if k.values = slices.DeleteFunc(k.values, Value.IsNull); len(k.values) == 0 {
			return r, false, nil
		}
		r.conditions = append(r.conditions, k)
	}
	return r, true, nil
}

// sqliteDone ends a list. The library reports it as an error, but gives it no name.
const sqliteDone = sqlite3.ErrorCode(101)

func inList(list sqlite3.Value) (values []Value, err error) {
	v, err := list.InFirst()
	for ; err == nil; v, err = list.InNext() {
		values = append(values, ArgValue(v))
	}
	if errors.Is(err, sqliteDone) {
		err = nil
	}
	return values, err
}

func (c *foreignCursor) Next() error {
	if c.row = nil; c.rows.Next() {
		c.row = c.rows.Row()
		c.buffer = c.row
	}
	return c.fail(c.rows.Err())
}

func (c *foreignCursor) EOF() bool { return c.row == nil }

func (c *foreignCursor) Column(ctx sqlite3.Context, n int) error {
	c.row[c.position[n]].Result(ctx)
	return nil
}

func (c *foreignCursor) RowID() (int64, error) {
	if !c.spooled || !c.conn.foreign.hints.rowIDs {
		return 0, c.fail(fmt.Errorf("%s has no rowid; use its primary key", c.table.Name))
	}
	return c.row[len(c.row)-1].Int(), nil
}

func (c *foreignCursor) Close() error {
	if c.rows != nil {
		_ = c.rows.Close()
	}
	return nil
}
