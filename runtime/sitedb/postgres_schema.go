package sitedb

import (
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/pushdown"
)

// postgresCatalog is a Schema with what the server needs to be told about each table.
type postgresCatalog struct {
	catalog
	fingerprint string
	tables      map[string]*postgresTable // by Table.Name
}

type postgresTable struct {
	pushdown.Table
	indexed []string // columns that lead an index
}

const (
	// A table outside the search path is known as schema.table.
	tableNameSQL = `CASE WHEN pg_table_is_visible(c.oid) OR c.relname LIKE '\_sojourn\_%' THEN c.relname::text ELSE n.nspname || '.' || c.relname END`

	siteTableSQL = `c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND c.relpersistence <> 't'
		AND has_schema_privilege(n.oid, 'USAGE')
		AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')`

	// Any DDL or grant rewrites one of these rows, which gives it a new xmin.
	fingerprintQuery = `SELECT count(*) || ' ' || coalesce(sum(xmin::text::int8), 0) FROM (
		SELECT xmin FROM pg_class WHERE oid >= 16384
		UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0
		UNION ALL SELECT xmin FROM pg_index WHERE indexrelid >= 16384
		UNION ALL SELECT xmin FROM pg_namespace
		UNION ALL SELECT xmin FROM pg_auth_members) AS catalog`

	columnsQuery = `WITH RECURSIVE domains(oid, base) AS (
			SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'
			UNION ALL SELECT d.oid, t.typbasetype FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype = 'd'),
		tables AS MATERIALIZED (
			SELECT c.oid, ` + tableNameSQL + ` AS name, n.nspname, c.relname, c.relkind = 'v' AS view,
				c.relkind IN ('v', 'f') OR c.relrowsecurity AS volatile
			FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE ` + siteTableSQL + `)
		SELECT c.oid::int8, c.name, c.nspname, c.relname, c.view, c.volatile,
			a.attname, format_type(a.atttypid, a.atttypmod), coalesce(d.base, a.atttypid)::int8, a.attnotnull,
			a.attgenerated <> '', coalesce(l.collisdeterministic, true) AND getdatabaseencoding() = 'UTF8'
		FROM tables c JOIN pg_attribute a ON a.attrelid = c.oid
			LEFT JOIN (SELECT d.* FROM domains d JOIN pg_type t ON t.oid = d.base AND t.typtype <> 'd') d ON d.oid = a.atttypid
			LEFT JOIN pg_collation l ON l.oid = a.attcollation
		WHERE a.attnum > 0 AND NOT a.attisdropped AND has_column_privilege(c.oid, a.attnum, 'SELECT')
		ORDER BY c.name <> lower(c.name), c.oid, a.attnum`

	indexesQuery = `SELECT i.indrelid::int8, i.indisprimary, i.indisunique, i.indpred IS NOT NULL, k.position, a.attname
		FROM pg_index i CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY AS k(attnum, position)
			LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
		WHERE i.indrelid >= 16384 AND i.indisvalid AND k.position <= i.indnkeyatts
		ORDER BY i.indexrelid, k.position`
)

func (t *postgresTx) schema() (*Schema, error) {
	if t.catalog != nil && t.mode.reads() {
		return t.catalog.schema, nil
	}
	var fingerprint string
	if err := t.conn.QueryRow(t.ctx, fingerprintQuery).Scan(&fingerprint); err != nil {
		return nil, t.explain(err)
	}
	if t.catalog = t.server.catalog.Load(); t.catalog == nil || t.catalog.fingerprint != fingerprint {
		latest, err := t.readCatalog()
		if t.catalog = latest; err != nil {
			return nil, err
		}
		if t.mode.reads() {
			latest.fingerprint = fingerprint
			t.server.catalog.Store(latest)
		}
	}
	return t.catalog.schema, nil
}

func (t *postgresTx) readCatalog() (*postgresCatalog, error) {
	cat := &postgresCatalog{tables: map[string]*postgresTable{}}
	var tables []*Table
	byID, taken := map[int64]*Table{}, map[string]bool{}
	err := t.each(columnsQuery, nil, func(row []Value) {
		id, name, space, relation := row[0].Int(), row[1].Text(), row[2].Text(), row[3].Text()
		table, known := byID[id]
		if !known {
			if taken[FoldName(name)] { // "Orders" beside orders
				name = space + "." + relation
			}
			if t.server.config.exposes(name) && !taken[FoldName(name)] {
				table = &Table{Name: name, Native: QuoteName(space) + "." + QuoteName(relation), View: row[4].Int() != 0, Volatile: row[5].Int() != 0}
				tables = append(tables, table)
				cat.tables[name] = &postgresTable{Table: pushdown.Table{Native: table.Native}}
			}
			byID[id], taken[FoldName(name)] = table, true
		}
		if table == nil {
			return
		}
		kind := postgresTypes[uint32(row[8].Int())]
		c := Column{
			Name: row[6].Text(), Type: row[7].Text(), Affinity: affinityOfPostgres(kind), Collation: "BINARY",
			NotNull: row[9].Int() != 0, Generated: row[10].Int() != 0,
		}
		if bytewise := row[11].Int() != 0; !bytewise && (kind == pushdown.Text || kind == pushdown.Padded) {
			kind = pushdown.Unordered
		}
		table.Columns = append(table.Columns, c)
		native := cat.tables[table.Name]
		native.Columns = append(native.Columns, pushdown.Column{Name: c.Name, Native: QuoteName(c.Name), Type: kind, NotNull: c.NotNull})
	})
	if err != nil {
		return nil, err
	}
	err = t.each(indexesQuery, nil, func(row []Value) {
		table, primary, unique, partial := byID[row[0].Int()], row[1].Int() != 0, row[2].Int() != 0, row[3].Int() != 0
		first, column := row[4].Int() == 1, row[5].Text()
		if table == nil {
			return
		}
		if native := cat.tables[table.Name]; first && !partial {
			native.indexed = append(native.indexed, column)
		}
		if primary {
			table.PrimaryKey = append(table.PrimaryKey, column)
		}
		if unique && first {
			table.Unique = append(table.Unique, Key{Partial: partial})
		}
		if unique {
			key := &table.Unique[len(table.Unique)-1]
			key.Columns, key.Collations = append(key.Columns, column), append(key.Collations, "BINARY")
		}
	})
	for _, table := range tables {
		if slices.ContainsFunc(table.PrimaryKey, func(name string) bool { return table.Column(name) == nil }) {
			table.PrimaryKey = nil // the role may not read it
		}
	}
	cat.schema = newSchema(tables)
	return cat, err
}

func (t *postgresTx) estimateRows(table *Table) (rows int64, err error) {
	// A table that was never analysed is judged by its size.
	const query = `SELECT CASE WHEN reltuples > 0 THEN reltuples::int8 ELSE coalesce(pg_relation_size(oid), 0) / 100 END
		FROM pg_class WHERE oid = $1::text::regclass`
	err = t.each(query, []Value{Text(table.Native)}, func(row []Value) { rows = row[0].Int() })
	return rows, err
}
