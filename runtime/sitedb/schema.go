package sitedb

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// Affinity is SQLite's preference for the kind of a column's values.
type Affinity uint8

// The affinities.
const (
	AffinityBlob Affinity = iota
	AffinityText
	AffinityNumeric
	AffinityInteger
	AffinityReal
)

// String returns a type name that has this affinity.
func (a Affinity) String() string {
	switch a {
	case AffinityText:
		return "TEXT"
	case AffinityNumeric:
		return "NUMERIC"
	case AffinityInteger:
		return "INTEGER"
	case AffinityReal:
		return "REAL"
	}
	return "BLOB"
}

// AffinityOf applies SQLite's rules to a declared type.
func AffinityOf(declaredType string) Affinity {
	name := FoldName(declaredType)
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(p string) bool { return strings.Contains(name, p) })
	}
	switch {
	case has("int"):
		return AffinityInteger
	case has("char", "clob", "text"):
		return AffinityText
	case has("blob") || name == "":
		return AffinityBlob
	case has("real", "floa", "doub"):
		return AffinityReal
	}
	return AffinityNumeric
}

// Column describes a column of a table or view.
type Column struct {
	Name      string
	Type      string // as declared, in the database's own dialect
	Affinity  Affinity
	Collation string // in upper case
	NotNull   bool
	Generated bool
}

// declareColumns renders column definitions that compare as the given columns do.
func declareColumns(columns []Column) string {
	list := make([]string, len(columns))
	for i, c := range columns {
		list[i] = fmt.Sprintf("%s %s COLLATE %s", QuoteName(c.Name), c.Affinity, QuoteName(cmp.Or(c.Collation, "BINARY")))
	}
	return strings.Join(list, ", ")
}

func columnNames(columns []Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}

// Key is a unique index.
type Key struct {
	Columns    []string // "" for an expression
	Collations []string
	Partial    bool
}

// Table describes a table or view.
type Table struct {
	Name       string
	Columns    []Column
	PrimaryKey []string
	Unique     []Key // includes the primary key, unless that is the rowid

	View, Virtual, Strict bool

	RowID       bool   // whether it has a rowid
	RowIDColumn string // its INTEGER PRIMARY KEY, if any
	Volatile    bool   // whether its rows can change without a write
	Native      string // its quoted name, for SQL in the database's own dialect
	Definition  string // its CREATE statement, in SQLite
}

// Column finds a column by name in any letter case, or returns nil.
func (t *Table) Column(name string) *Column {
	name = FoldName(name)
	for i := range t.Columns {
		if FoldName(t.Columns[i].Name) == name {
			return &t.Columns[i]
		}
	}
	return nil
}

// Schema is what a site exposes. It is shared and must not be modified.
type Schema struct {
	Tables  []*Table // sorted by name
	Version string   // changes when Tables does

	byName map[string]*Table
}

func newSchema(tables []*Table) *Schema {
	slices.SortFunc(tables, func(a, b *Table) int { return cmp.Compare(a.Name, b.Name) })
	s := &Schema{Tables: tables, byName: make(map[string]*Table, len(tables))}
	hash := sha256.New()
	for _, t := range tables {
		s.byName[FoldName(t.Name)] = t
		_, _ = fmt.Fprintf(hash, "%#v", *t)
	}
	s.Version = hex.EncodeToString(hash.Sum(nil)[:8])
	return s
}

// Table finds a table or view by name in any letter case, or returns nil.
func (s *Schema) Table(name string) *Table { return s.byName[FoldName(name)] }
