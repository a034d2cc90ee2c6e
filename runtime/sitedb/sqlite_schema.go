package sitedb

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// catalog is a Schema with what the policy needs to know besides.
type catalog struct {
	key    string // of the connections that it describes
	cookie int64  // SQLite's schema_version, or -1 if that may yet be rolled back

	schema        *Schema
	hidden        map[string]bool // folded names of the tables left out of schema
	shadows       map[string]bool // those in which virtual tables keep their data
	legacyStrings bool            // a view or trigger may write strings in double quotes
}

var emptyCatalog = &catalog{schema: newSchema(nil)}

// loadCatalog brings the connection's catalog up to date. committed says that the
// transaction has not written yet.
func (t *sqliteTx) loadCatalog(committed bool) error {
	c := t.conn
	cookie, err := c.integer("PRAGMA schema_version")
	if err != nil {
		return err
	}
	latest := t.file.catalog.Load()
	if latest == nil || latest.key != c.key || latest.cookie != cookie {
		if latest, err = readCatalog(c, t.file.config); err != nil {
			return err
		}
		if committed {
			latest.key, latest.cookie = c.key, cookie
			t.file.catalog.Store(latest)
		}
	}
	if c.catalog == latest {
		return nil
	}
	c.catalog = latest
	c.forgetStatements()
	return allowLegacyStrings(c, latest.legacyStrings)
}

// allowLegacyStrings is off where it can be, because it turns a misspelt
// "column" into a string.
func allowLegacyStrings(c *conn, on bool) error {
	_, err := c.Config(sqlite3.DBCONFIG_DQS_DML, on)
	return err
}

func readCatalog(c *conn, config Config) (*catalog, error) {
	cat := &catalog{cookie: -1, hidden: map[string]bool{}, shadows: map[string]bool{}}
	definitions := map[string]string{}
	err := c.each("SELECT type, name, sql FROM main.sqlite_schema WHERE type <> 'index'", nil, func(row []Value) {
		kind, name, sql := row[0].Text(), row[1].Text(), row[2].Text()
		if kind != "trigger" {
			definitions[FoldName(name)] = sql
		}
		if kind != "table" && config.Source != "" && !isOwn(name) && strings.Contains(sql, `"`) {
			cat.legacyStrings = true
		}
	})
	if err = cmp.Or(err, allowLegacyStrings(c, cat.legacyStrings)); err != nil {
		return nil, err
	}

	var found []*Table
	err = c.each("SELECT name, type, wr, strict FROM pragma_table_list WHERE schema = 'main'", nil, func(row []Value) {
		name, kind := row[0].Text(), row[1].Text()
		if kind == "shadow" {
			cat.shadows[FoldName(name)] = true
		}
		if kind == "shadow" || isSQLites(name) || !config.exposes(name) {
			cat.hidden[FoldName(name)] = true
			return
		}
		found = append(found, &Table{
			Name: name, Native: QuoteName(name), Definition: definitions[FoldName(name)],
			View: kind == "view", Virtual: kind == "virtual", Strict: row[3].Int() != 0,
			RowID:    kind != "view" && row[2].Int() == 0,
			Volatile: isVolatile(name, definitions, map[string]bool{}),
		})
	})
	if err != nil {
		return nil, err
	}

	var tables []*Table
	for _, t := range found {
		switch err := describe(c, t); {
		case err == nil:
			tables = append(tables, t)
		case !errors.Is(err, sqlite3.ERROR): // else it needs a module, function or table that is not here
			return nil, err
		}
	}
	cat.schema = newSchema(tables)
	return cat, nil
}

// A date function with no argument, or with 'now', reads the clock.
var volatileSQL = regexp.MustCompile(`(?i)\brandom(blob)?\s*\(|\buuid\s*\(|['"](now|localtime|utc|subsec(ond)?)['"]|` +
	`\bcurrent_(date|time|timestamp)\b|\b(date|time|datetime|julianday|unixepoch)\s*\(\s*\)|\bstrftime\s*\(\s*'[^']*'\s*\)`)

func isVolatile(name string, definitions map[string]string, seen map[string]bool) bool {
	name = FoldName(name)
	sql := definitions[name]
	if seen[name] || !strings.HasPrefix(sql, "CREATE VIEW") { // SQLite stores these words so
		return false
	}
	seen[name] = true
	sources, err := sqltext.Objects(sql)
	return err != nil || volatileSQL.MatchString(sql) ||
		slices.ContainsFunc(sources, func(source string) bool { return isVolatile(source, definitions, seen) })
}

func describe(c *conn, t *Table) error {
	name := []Value{Text(t.Name)}
	keyAt := map[int64]string{}
	err := c.each(`SELECT name, type, "notnull", pk, hidden FROM pragma_table_xinfo(?, 'main') WHERE hidden <> 1`, name, func(row []Value) {
		column := Column{
			Name: row[0].Text(), Type: row[1].Text(), Affinity: AffinityOf(row[1].Text()),
			NotNull: row[2].Int() != 0, Generated: row[4].Int() != 0,
		}
		if t.Strict && strings.EqualFold(column.Type, "ANY") {
			column.Affinity = AffinityBlob
		}
		if position := row[3].Int(); position > 0 {
			keyAt[position] = column.Name
		}
		t.Columns = append(t.Columns, column)
	})
	if err != nil {
		return err
	}
	for position := range int64(len(keyAt)) {
		t.PrimaryKey = append(t.PrimaryKey, keyAt[position+1])
	}
	for i := range t.Columns {
		if t.Columns[i].Collation, err = collationOf(c, t, t.Columns[i].Name); err != nil {
			return err
		}
	}

	const uniqueColumns = `SELECT i.origin, i.partial, c.seqno, c.name, upper(c.coll)
		FROM pragma_index_list(?, 'main') i, pragma_index_xinfo(i.name, 'main') c
		WHERE i."unique" AND c.key ORDER BY i.name, c.seqno`
	keyHasIndex := false
	err = c.each(uniqueColumns, name, func(row []Value) {
		keyHasIndex = keyHasIndex || row[0].Text() == "pk"
		if row[2].Int() == 0 {
			t.Unique = append(t.Unique, Key{Partial: row[1].Int() != 0})
		}
		key := &t.Unique[len(t.Unique)-1]
		key.Columns, key.Collations = append(key.Columns, row[3].Text()), append(key.Collations, row[4].Text())
	})
	if t.RowID && !t.Virtual && len(t.PrimaryKey) == 1 && !keyHasIndex {
		t.RowIDColumn = t.PrimaryKey[0]
	}
	return err
}

func collationOf(c *conn, t *Table, column string) (string, error) {
	if !t.View {
		_, collation, _, _, _, err := c.TableColumnMetadata("main", t.Name, column)
		return strings.ToUpper(collation), c.explain(err)
	}
	// SQLite does not report the collation of a view's column, but a UNION obeys it.
	distinct, err := c.integer(fmt.Sprintf(
		"SELECT count(*) FROM (SELECT %s FROM main.%s WHERE 0 UNION VALUES ('a'), ('A'), ('a '), ('a  '))",
		QuoteName(column), t.Native))
	return map[int64]string{4: "BINARY", 3: "NOCASE", 2: "RTRIM"}[distinct], err
}
