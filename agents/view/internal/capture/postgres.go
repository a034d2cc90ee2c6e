package capture

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/view/internal/lite"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// On PostgreSQL a row's key is its ctid. Every table has one, and a trigger that names no column
// survives any ALTER. Whatever moves rows without a trigger (TRUNCATE, VACUUM FULL, a rewrite) gives
// the table a new file, which is part of the epoch.
//
// A mark carries its transaction's id, and a cursor is a snapshot. The unread marks are those that
// the last snapshot could not see, in whatever order their transactions committed.
type postgres struct {
	unswept   bool // marks have been read since the last tidy
	sweepFrom time.Time
}

const (
	sweepEvery = time.Second
	// maxMarks bounds the keys held in memory. Past it the whole table is compared.
	maxMarks = 1 << 20
)

// The table is unlogged, so a crash empties it. The sentinel row, with xid 0, goes too, and tells.
const (
	createMarks = `CREATE UNLOGGED TABLE ` + prefix + ` (xid xid8 NOT NULL DEFAULT pg_current_xact_id(), source bigint, place tid);
		CREATE INDEX ` + prefix + `_xid ON ` + prefix + ` (xid)`
	findSentinel = `SELECT max(xmin::text) FROM ` + prefix + ` WHERE xid = '0'`
)

// The function runs with our rights, so the site's writers need none on the marks.
const createFunction = `CREATE FUNCTION %[1]s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS %[2]s`

const functionBody = `BEGIN
	IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN INSERT INTO %[1]s (source, place) VALUES (%[2]d, NEW.ctid);
	ELSIF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN INSERT INTO %[1]s (source, place) VALUES (%[2]d, OLD.ctid);
	ELSE INSERT INTO %[1]s (source, place) VALUES (%[2]d, OLD.ctid), (%[2]d, NEW.ctid);
	END IF;
	RETURN NULL;
END`

// describe gives, for a table and its partitions: its oid; whether ctids identify its rows; whether
// every part has our trigger, enabled; an epoch; and whether a part was rewritten after the snapshot.
const describe = `
	WITH RECURSIVE part(oid) AS (
		SELECT ?1::text::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = part.oid)
	SELECT ?1::text::regclass::oid::bigint,
		bool_and(c.relkind IN ('r', 'p') AND NOT c.relrowsecurity AND (c.relispartition OR c.oid = ?1::text::regclass))
			AND has_table_privilege(?1::text, 'SELECT'),
		bool_and(coalesce(t.tgenabled IN ('O', 'A'), false)),
		string_agg(concat_ws(':', c.oid, c.relfilenode, t.oid, t.xmin), ' ' ORDER BY c.oid),
		coalesce(bool_or(pg_relation_filenode(c.oid) <> c.relfilenode), false)
	FROM part JOIN pg_class c USING (oid)
	LEFT JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = '` + prefix + `_' || ?1::text::regclass::oid`

type description struct {
	oid                         int64
	keyed, triggered, rewritten bool
	epoch                       string
}

func (*postgres) describe(tx *sitedb.Tx, table *sitedb.Table) (description, error) {
	row, err := lite.QueryRow(tx, describe, sitedb.Text(table.Native))
	if err != nil {
		return description{}, err
	}
	return description{row[0].Int(), row[1].Int() != 0, row[2].Int() != 0, row[4].Int() != 0, row[3].Text()}, nil
}

func (d *postgres) repair(tx *sitedb.Tx, tables []*sitedb.Table) ([]string, error) {
	state, err := lite.QueryRow(tx, `SELECT to_regclass('`+prefix+`') IS NOT NULL, coalesce(quote_ident(current_schema()), ''),
		coalesce((SELECT string_agg(proname, ' ') FROM pg_proc
			WHERE starts_with(proname, '`+prefix+`_') AND pronamespace::regnamespace::text = quote_ident(current_schema())), '')`)
	if err != nil {
		return nil, err
	}
	hasMarks, marks, functions := state[0].Int() != 0, state[1].Text()+"."+prefix, strings.Fields(state[2].Text())

	var create []string
	watched := false
	for _, table := range tables {
		t, err := d.describe(tx, table)
		if err != nil {
			return nil, err
		}
		if !t.keyed {
			continue
		}
		watched = true
		name := prefix + "_" + strconv.FormatInt(t.oid, 10)
		if i := slices.Index(functions, name); i >= 0 && t.triggered {
			functions = slices.Delete(functions, i, i+1)
			continue
		}
		create = append(create,
			fmt.Sprintf(createFunction, name, sitedb.QuoteText(fmt.Sprintf(functionBody, marks, t.oid))),
			fmt.Sprintf("REVOKE ALL ON FUNCTION %s FROM PUBLIC", name),
			fmt.Sprintf("CREATE TRIGGER %s AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %[1]s()", name, table.Native))
	}
	var statements []string
	for _, name := range functions {
		// This takes its trigger along, which DROP TRIGGER would allow only to the table's owner.
		statements = append(statements, "DROP FUNCTION "+sitedb.QuoteName(name)+" CASCADE")
	}
	const addSentinel = "INSERT INTO " + prefix + " (xid) VALUES ('0')"
	switch {
	case watched && !hasMarks:
		statements = append(statements, createMarks, addSentinel)
	case watched:
		sentinel, err := lite.QueryRow(tx, findSentinel)
		if err != nil {
			return nil, err
		}
		if sentinel[0].IsNull() {
			statements = append(statements, addSentinel)
		}
	case hasMarks:
		statements = append(statements, "DROP TABLE "+prefix)
	}
	if statements = append(statements, create...); len(statements) == 0 {
		return nil, nil
	}
	// While we wait for a table's lock, its writers queue behind us.
	return append([]string{"SET LOCAL lock_timeout = '200ms'"}, statements...), nil
}

func (d *postgres) locate(tx *sitedb.Tx, table *sitedb.Table, _ *cursor) (*cursor, error) {
	// Rewrites ignore snapshots. Lock the table, then see that none came between the two.
	if _, err := lite.QueryAll(tx, "SELECT 1 FROM "+table.Native+" LIMIT 0"); err != nil {
		return nil, err
	}
	t, err := d.describe(tx, table)
	if err != nil {
		return nil, err
	}
	if t.rewritten {
		return nil, fmt.Errorf("%s is being rewritten: %w", table.Name, sitedb.ErrLocked)
	}
	schema, err := tx.Schema()
	if err != nil {
		return nil, err
	}
	now := &cursor{epoch: schema.Version + " " + t.epoch}
	if !t.keyed {
		return now, nil
	}
	now.layout = layout{key: []string{"ctid"}, ordered: true}
	if t.triggered {
		row, err := lite.QueryRow(tx, "SELECT ("+findSentinel+"), pg_current_snapshot()::text")
		if err != nil {
			return nil, err
		}
		now.armed, now.epoch, now.position = !row[0].IsNull(), now.epoch+" "+row[0].Text(), row[1].Text()
		d.unswept = true
	}
	return now, nil
}

func (*postgres) dirty(c *Changes, last *cursor) error {
	err := lite.EachRow(c.tx, func(row []sitedb.Value) error {
		c.Keys = append(c.Keys, parseTID(row[0].Text()))
		return nil
	}, `SELECT place::text FROM `+prefix+`
		WHERE xid >= pg_snapshot_xmin(?1::text::pg_snapshot) AND NOT pg_visible_in_snapshot(xid, ?1::text::pg_snapshot)
			AND source = ?2::text::regclass::oid::bigint LIMIT `+strconv.Itoa(maxMarks),
		sitedb.Text(last.position), sitedb.Text(c.table.Native))
	c.All = len(c.Keys) == maxMarks
	return err
}

// parseTID reads "(block,offset)".
func parseTID(text string) sitedb.Value {
	b, o, _ := strings.Cut(strings.Trim(text, "()"), ",")
	block, _ := strconv.ParseInt(b, 10, 64)
	offset, _ := strconv.ParseInt(o, 10, 64)
	return sitedb.Int(block<<16 | offset)
}

func (*postgres) rows(c *Changes, columns string, all bool, yield func(sitedb.Value, []sitedb.Value) error) error {
	if c.cursor.layout.key == nil {
		return keylessRows(c, columns, yield)
	}
	each := func(row []sitedb.Value) error { return yield(parseTID(row[0].Text()), row[1:]) }
	sql := fmt.Sprintf("SELECT t.ctid::text%s FROM %s AS t", columns, c.table.Native)
	if all {
		return lite.EachRow(c.tx, each, sql+" ORDER BY t.ctid")
	}
	places := make([]string, len(c.Keys))
	for i, key := range c.Keys {
		places[i] = fmt.Sprintf(`"(%d,%d)"`, key.Int()>>16, key.Int()&0xffff)
	}
	return lite.EachRow(c.tx, each, sql+" WHERE t.ctid = ANY (?::text::tid[]) ORDER BY t.ctid", sitedb.Text("{"+strings.Join(places, ",")+"}"))
}

func (d *postgres) tidy(ctx context.Context, db *sitedb.DB, cursors map[string]*cursor) error {
	if !d.unswept || time.Now().Before(d.sweepFrom) || !db.MayInstallTriggers() {
		return nil
	}
	d.unswept, d.sweepFrom = false, time.Now().Add(sweepEvery)
	for _, c := range cursors {
		if !c.armed {
			continue
		}
		// All cursors come from one pass, so any one's snapshot will do.
		return db.UpdateUnsynced(ctx, func(tx *sitedb.Tx) error {
			_, err := tx.Exec("DELETE FROM "+prefix+" WHERE xid <> '0' AND pg_visible_in_snapshot(xid, ?::text::pg_snapshot)", sitedb.Text(c.position))
			return err
		})
	}
	return nil
}
