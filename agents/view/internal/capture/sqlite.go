package capture

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// On SQLite the marks are a ring that the site's writers trim themselves. Were we to clear them, our
// write lock would fail every writer that has no busy time-out. A reader that is lapped compares
// the whole table.
const (
	ringSize = 1 << 18
	ringStep = 1 << 12
)

type sqlite struct{}

// A watch is the objects that mark one table's changes.
type watch struct {
	layout
	objects []object // the table of marks, then its triggers
}

type object struct{ kind, name, sql string }

func marksTable(table *sitedb.Table, l layout) string {
	return objectName(sitedb.FoldName(table.Name) + "\x00" + strconv.Itoa(len(l.key)))
}

func (sqlite) watch(tx *sitedb.Tx, table *sitedb.Table) (w watch, err error) {
	switch {
	case table.View || table.Virtual:
	case !table.RowID:
		for _, name := range table.PrimaryKey {
			w.key = append(w.key, sitedb.QuoteName(name))
		}
	default:
		names := []string{"_rowid_", "rowid", "oid"}
		if i := slices.IndexFunc(names, func(name string) bool { return table.Column(name) == nil }); i >= 0 {
			w.key, w.ordered = names[i:i+1], true
		}
	}
	if w.key == nil {
		return w, nil
	}
	marks := marksTable(table, w.layout)
	keyOf := func(row string) string { return row + "." + strings.Join(w.key, ", "+row+".") }
	mark := fmt.Sprintf("INSERT INTO %s(%s) ", marks, markColumns(len(w.key)))
	trigger := func(suffix, event, body string) {
		name := marks + "_" + suffix
		w.objects = append(w.objects, object{"trigger", name, fmt.Sprintf("CREATE TRIGGER %s %s BEGIN %s END", name, event, body)})
	}
	w.objects = []object{{"table", marks, fmt.Sprintf("CREATE TABLE %s(seq INTEGER PRIMARY KEY, %s)", marks, markColumns(len(w.key)))}}
	on := " ON " + sitedb.QuoteName(table.Name)
	trigger("trim", fmt.Sprintf("AFTER INSERT ON %s WHEN new.seq %% %d = 0", marks, ringStep),
		fmt.Sprintf("DELETE FROM %s WHERE seq <= new.seq - %d;", marks, ringSize))
	trigger("insert", "AFTER INSERT"+on, mark+"VALUES ("+keyOf("new")+");")
	trigger("delete", "AFTER DELETE"+on, mark+"VALUES ("+keyOf("old")+");")
	moved := ""
	if w.ordered {
		moved = " WHERE " + keyOf("new") + " <> " + keyOf("old")
	}
	trigger("update", "AFTER UPDATE"+on, mark+"VALUES ("+keyOf("old")+"); "+mark+"SELECT "+keyOf("new")+moved+";")

	// OR REPLACE deletes the rows in its way without firing a trigger.
	collisions, err := w.collisions(tx, table)
	if len(collisions) > 0 {
		var body strings.Builder
		for _, where := range collisions {
			fmt.Fprintf(&body, "%sSELECT %s FROM %s AS t WHERE %s;", mark, keyOf("t"), sitedb.QuoteName(table.Name), where)
		}
		trigger("before_insert", "BEFORE INSERT"+on, body.String())
		trigger("before_update", "BEFORE UPDATE"+on, body.String())
	}
	return w, err
}

// collisions returns a condition for each unique constraint that finds the row that a new one would
// displace. An index made by CREATE UNIQUE INDEX gets none: it can be dropped and then its columns
// too, which a trigger that names them would prevent. Such a table is counted instead.
func (w *watch) collisions(tx *sitedb.Tx, table *sitedb.Table) ([]string, error) {
	parts, err := lite.QueryAll(tx, `
		SELECT list.name, list.origin, part.name, part.coll, info.dflt_value IS NOT NULL AND info."notnull" OR info.hidden
		FROM pragma_index_list(?1) AS list JOIN pragma_index_xinfo(list.name) AS part
		LEFT JOIN pragma_table_xinfo(?1) AS info ON info.cid = part.cid
		WHERE list."unique" AND part.key ORDER BY list.name, part.seqno`, sitedb.Text(table.Name))
	var conditions []string
	var index string
	for _, part := range parts {
		if part[1].Text() == "c" {
			w.recount = true
			continue
		}
		// A BEFORE trigger may not see the final value of a generated or defaulted column.
		w.recount = w.recount || part[4].Int() != 0
		column := sitedb.QuoteName(part[2].Text())
		term := fmt.Sprintf("t.%s = new.%s COLLATE %s", column, column, sitedb.QuoteName(part[3].Text()))
		if part[0].Text() == index {
			conditions[len(conditions)-1] += " AND " + term
		} else {
			index, conditions = part[0].Text(), append(conditions, term)
		}
	}
	return conditions, err
}

func markColumns(n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = "k" + strconv.Itoa(i)
	}
	return strings.Join(names, ", ")
}

// installed lists our objects, triggers before tables.
func (sqlite) installed(tx *sitedb.Tx) ([]object, error) {
	rows, err := lite.QueryAll(tx, "SELECT type, name, sql FROM main.sqlite_master WHERE name GLOB '"+prefix+"_*' AND type IN ('table', 'trigger') ORDER BY type DESC")
	var objects []object
	for _, row := range rows {
		objects = append(objects, object{row[0].Text(), row[1].Text(), row[2].Text()})
	}
	return objects, err
}

func (d sqlite) repair(tx *sitedb.Tx, tables []*sitedb.Table) ([]string, error) {
	have, err := d.installed(tx)
	if err != nil {
		return nil, err
	}
	var want []object
	for _, table := range tables {
		w, err := d.watch(tx, table)
		if err != nil {
			return nil, err
		}
		want = append(want, w.objects...)
	}
	var statements []string
	for _, o := range have {
		if !slices.Contains(want, o) {
			statements = append(statements, "DROP "+o.kind+" main."+sitedb.QuoteName(o.name))
		}
	}
	for _, o := range want {
		if !slices.Contains(have, o) {
			statements = append(statements, o.sql)
		}
	}
	return statements, nil
}

func (d sqlite) locate(tx *sitedb.Tx, table *sitedb.Table, last *cursor) (*cursor, error) {
	// The schema version also changes on VACUUM, which may renumber rows.
	version, err := lite.QueryRow(tx, "PRAGMA main.schema_version")
	if err != nil {
		return nil, err
	}
	now := &cursor{epoch: version[0].String()}
	if last != nil && last.epoch == now.epoch {
		now.layout, now.armed = last.layout, last.armed
	} else {
		w, err := d.watch(tx, table)
		if err != nil {
			return nil, err
		}
		have, err := d.installed(tx)
		if err != nil {
			return nil, err
		}
		missing := func(o object) bool { return !slices.Contains(have, o) }
		now.layout, now.armed = w.layout, w.key != nil && !slices.ContainsFunc(w.objects, missing)
	}
	if now.armed {
		newest, err := lite.QueryRow(tx, "SELECT coalesce(max(seq), 0) FROM "+marksTable(table, now.layout))
		if err != nil {
			return nil, err
		}
		now.position = newest[0].String()
	}
	return now, nil
}

func (sqlite) dirty(c *Changes, last *cursor) error {
	from, _ := strconv.ParseInt(last.position, 10, 64)
	to, _ := strconv.ParseInt(c.cursor.position, 10, 64)
	if to < from || to-from > ringSize {
		c.All = true
		return nil
	}
	l := c.cursor.layout
	c.Keys = make([]sitedb.Value, 0, to-from)
	err := lite.EachRow(c.tx, func(key []sitedb.Value) error {
		c.Keys = append(c.Keys, l.encode(key))
		return nil
	}, fmt.Sprintf("SELECT %s FROM %s WHERE seq > ?", markColumns(len(l.key)), marksTable(c.table, l)), sitedb.Int(from))
	c.All = int64(len(c.Keys)) != to-from // Somebody has deleted marks.
	return err
}

// encode packs the parts of a key into one value.
func (l layout) encode(parts []sitedb.Value) sitedb.Value {
	if l.ordered {
		return parts[0]
	}
	var key []byte
	for _, v := range parts {
		// SQLite stores 2.0 as 2 where it can, and a trigger may see either.
		if f := v.Float(); v.Kind() == sitedb.KindFloat && f == math.Trunc(f) && math.Abs(f) < 1<<63 {
			v = sitedb.Int(int64(f))
		}
		key = v.Append(key)
	}
	return sitedb.Blob(key)
}

func (sqlite) rows(c *Changes, columns string, all bool, yield func(sitedb.Value, []sitedb.Value) error) error {
	l := c.cursor.layout
	if l.key == nil {
		return keylessRows(c, columns, yield)
	}
	key := "t." + strings.Join(l.key, ", t.")
	sql := fmt.Sprintf("SELECT %s%s FROM %s AS t", key, columns, c.table.Native)
	each := func(row []sitedb.Value) error { return yield(l.encode(row[:len(l.key)]), row[len(l.key):]) }
	switch {
	case all && l.ordered:
		return lite.EachRow(c.tx, each, sql+" ORDER BY 1")
	case all:
		return lite.EachRow(c.tx, each, sql)
	case l.ordered:
		sql += " WHERE " + key + " BETWEEN ? AND ? ORDER BY 1"
		for _, run := range Runs(c.Keys) {
			if err := lite.EachRow(c.tx, each, sql, run[:]...); err != nil {
				return err
			}
		}
		return nil
	}
	sql += fmt.Sprintf(" WHERE (%s) = (?%s)", key, strings.Repeat(", ?", len(l.key)-1))
	for _, dirty := range c.Keys {
		parts := make([]sitedb.Value, len(l.key))
		rest := dirty.Blob()
		for i := range parts {
			parts[i], rest, _ = sitedb.ReadValue(rest) // encode wrote it
		}
		err := lite.EachRow(c.tx, func(row []sitedb.Value) error {
			if l.encode(row[:len(l.key)]) != dirty { // Under NOCASE, 'a' also finds 'A'.
				return nil
			}
			return each(row)
		}, sql, parts...)
		if err != nil {
			return err
		}
	}
	return nil
}

func keylessRows(c *Changes, columns string, yield func(sitedb.Value, []sitedb.Value) error) error {
	return lite.EachRow(c.tx, func(row []sitedb.Value) error { return yield(sitedb.Value{}, row[1:]) },
		fmt.Sprintf("SELECT 1%s FROM %s AS t", columns, c.table.Native))
}

func (sqlite) tidy(context.Context, *sitedb.DB, map[string]*cursor) error { return nil }
