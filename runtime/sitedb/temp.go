package sitedb

import (
	"fmt"
	"iter"
)

// TempTable gives the snapshot a table of its own.
func (s *Snapshot) TempTable(name string, columns []Column, rows iter.Seq[[]Value]) error {
	return s.LookupTable(name, columns, Lookup{}, rows)
}

// IsTemp reports whether the snapshot has been given a table of that name.
func (s *Snapshot) IsTemp(name string) bool { return listed(s.temps, name) }

// Lookup says how a temporary table will be searched.
type Lookup struct {
	Columns []int // by these, for equality
	Unique  bool  // the one column holds distinct integers, so it can be the rowid
	// Small lets SQLite know how few the rows are, so that it may start a join from
	// them. Otherwise it scans the other side and looks rows up here.
	Small bool
}

// LookupTable is TempTable with an index.
func (s *Snapshot) LookupTable(name string, columns []Column, by Lookup, rows iter.Seq[[]Value]) error {
	table, definition := "temp."+QuoteName(name), declareColumns(columns)
	var key []string
	for _, i := range by.Columns {
		key = append(key, columns[i].Name)
	}
	var finish string
	if by.Unique {
		definition += ", PRIMARY KEY (" + quoteNames(key) + ")"
	} else if key != nil {
		finish = fmt.Sprintf("CREATE INDEX temp.%s ON %s (%s);", QuoteName(name+" lookup"), QuoteName(name), quoteNames(key))
	}
	if by.Small {
		finish += "ANALYZE " + table
	}
	if err := s.conn.explain(s.conn.Exec(fmt.Sprintf("CREATE TABLE %s (%s)", table, definition))); err != nil {
		return err
	}
	s.temps = append(s.temps, name)
	if err := s.conn.insert(table, columnNames(columns), rows, nil); err != nil || finish == "" {
		return err
	}
	return s.conn.explain(s.conn.Exec(finish))
}
