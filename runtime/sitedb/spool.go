package sitedb

import (
	"cmp"
	"fmt"
	"slices"
)

// spool holds indexed local copies of the foreign tables that a join searches so
// often that asking their source each time would cost more.
type spool struct {
	conn   *conn
	uses   map[spoolKey]*spoolUse
	tables map[spoolKey]string
}

// spoolKey names a use of a table by one statement: by plan, or by columns.
type spoolKey struct {
	statement *scanHints
	table     *Table
	what      string
}

type spoolUse struct {
	searches int64
	budget   int64
	indexed  bool // its copy has an index for it
}

const (
	freeScans    = 2
	freeSearches = 64
	// rowsPerSearch is how many rows can be copied in the time of one round trip.
	rowsPerSearch = 100
)

// wanted counts a search, and reports whether it should be made in a copy.
func (s *spool) wanted(source *Snapshot, r scanRequest, plan string, indexed bool, hints *scanHints) (bool, error) {
	if s.uses == nil {
		s.uses, s.tables = map[spoolKey]*spoolUse{}, map[spoolKey]string{}
	}
	key := spoolKey{hints, r.table, plan}
	use := s.uses[key]
	if use == nil {
		use = &spoolUse{budget: freeScans}
		if indexed {
			use.budget = freeSearches
		}
		s.uses[key] = use
	}
	if use.searches++; indexed && use.searches == freeSearches {
		rows, err := source.tx.estimateRows(r.table)
		if err != nil {
			return false, err
		}
		use.budget += rows / rowsPerSearch
	}
	return hints.rowIDs || use.searches > use.budget, nil
}

// search returns a query on the copy of a table, which it makes if need be. Each
// row ends with its rowid.
func (s *spool) search(source *Snapshot, r scanRequest, plan string, hints *scanHints) (sql string, args []Value, err error) {
	key := spoolKey{hints, r.table, fmt.Sprint(r.columns)}
	if s.tables[key] == "" {
		name := fmt.Sprint("copy", len(s.tables))
		if err := s.fill(name, source, r, hints); err != nil {
			return "", nil, err
		}
		s.tables[key] = name
	}
	name := s.tables[key]
	if use := s.uses[spoolKey{hints, r.table, plan}]; !use.indexed && len(r.conditions) > 0 {
		use.indexed = true
		best := r.conditions[max(0, slices.IndexFunc(r.conditions, func(c condition) bool { return c.op == "=" }))].column
		err := s.conn.do(fmt.Sprintf("CREATE INDEX IF NOT EXISTS %s_%d ON %[1]s (%[3]s COLLATE BINARY)", name, best, QuoteName(r.table.Columns[best].Name)))
		if err != nil {
			return "", nil, err
		}
	}
	conditions, args := r.sqlite()
	return r.selectSQL(name, conditions, spoolRowID), args, nil
}

const spoolRowID = ownPrefix + "row"

func (s *spool) fill(name string, source *Snapshot, r scanRequest, hints *scanHints) error {
	if s.conn == nil {
		raw, err := OpenScratch("")
		if err != nil {
			return err
		}
		s.conn = &conn{Conn: raw, statements: map[statementKey]*statement{}}
		raw.SetInterrupt(source.ctx)
		if err := s.conn.do("BEGIN"); err != nil {
			return err
		}
	}
	columns := r.columnList()
	if len(columns) == 0 {
		columns = []Column{{Name: "one"}}
	}
	if err := s.conn.do(fmt.Sprintf("CREATE TABLE %s (%s INTEGER PRIMARY KEY, %s)", name, spoolRowID, declareColumns(columns))); err != nil {
		return err
	}
	r.conditions = nil
	rows, err := source.scan(r, hints)
	if err != nil {
		return err
	}
	err = s.conn.insert(name, columnNames(columns), rows.all(), nil)
	return cmp.Or(rows.Close(), err)
}

func (s *spool) close() {
	if s.conn != nil {
		s.conn.close()
	}
}
