package sitedb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// On PostgreSQL the boundary is the role's grants. But a role that installs
// triggers must own the tables, and an owner's trigger can write anywhere, so each
// write is also audited by the locks that it took.

const powersQuery = `SELECT current_user, CASE WHEN rolsuper THEN 'is a superuser'
		WHEN rolcreaterole THEN 'can create roles' ELSE 'belongs to ' || rolname END
	FROM pg_roles WHERE pg_has_role(oid, 'MEMBER') AND (rolsuper OR rolcreaterole
		OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program'))
	ORDER BY rolsuper DESC LIMIT 1`

const grantsQuery = `SELECT current_user, ` + tableNameSQL + `,
		has_any_column_privilege(c.oid, 'SELECT'),
		has_any_column_privilege(c.oid, 'INSERT, UPDATE') OR has_table_privilege(c.oid, 'DELETE, TRUNCATE')
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE ` + siteTableSQL + ` ORDER BY 2`

// vetRole refuses a role that can do more than the site allows.
func (t *postgresTx) vetRole() error {
	var refusal error
	err := t.each(powersQuery, nil, func(row []Value) {
		refusal = fmt.Errorf("role %s %s, which agents would inherit; connect as a plain role that is granted only the tables to serve", row[0], row[1])
	})
	c := t.server.config
	if err != nil || refusal != nil || c.Triggers {
		return cmp.Or(err, refusal)
	}
	err = t.each(grantsQuery, nil, func(row []Value) {
		role, table, reads, writes := row[0], row[1].Text(), row[2].Int() != 0, row[3].Int() != 0
		switch {
		case refusal != nil || isOwn(table):
		case writes && !c.mayWrite(table):
			refusal = fmt.Errorf("role %s can write %s, which is not in --writable; list it there, or revoke the right", role, table)
		case reads && !c.exposes(table):
			refusal = fmt.Errorf("role %s can read %s, which is not in --expose; list it there, or revoke the right", role, table)
		}
	})
	return cmp.Or(err, refusal)
}

var (
	rowVerbs    = []string{"SELECT", "VALUES", "TABLE", "WITH", "(", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "EXPLAIN"}
	schemaVerbs = []string{"CREATE", "ALTER", "DROP", "COMMENT", "ANALYZE", "REFRESH", "REINDEX", "CALL"}
	txVerbs     = []string{"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE", "PREPARE"}

	// sessionWords hint at something that outlasts the transaction.
	sessionWords = []string{"set_config", "temp", "temporary", "pg_temp", "pg_advisory_lock", "pg_try_advisory_lock"}
)

// admit refuses what could leave the transaction or reach Sojourn's own tables.
func (t *postgresTx) admit(s sqltext.Statement, who caller) error {
	for word := range sqltext.Words(s.SQL) {
		switch word = FoldName(word); {
		case isOwn(word):
			return errReserved(word)
		case who.actor == agent && (word == "set_config" || word == "u&"):
			return fmt.Errorf("agents cannot use %s", word)
		case slices.Contains(sessionWords, word):
			t.spoiled = true
		}
	}
	c := t.server.config
	switch {
	case slices.Contains(rowVerbs, s.Verb):
		return nil
	case slices.Contains(schemaVerbs, s.Verb):
		if !c.allWritable() {
			return errSchemaFixed
		}
		return nil
	case slices.Contains(txVerbs, s.Verb) && who.actor == agent:
		return errTransaction
	case s.Verb == "COPY":
		return errors.New("COPY is not available; load files with hostd import")
	case who.actor == agent:
	case c.unrestricted(), s.Verb == "SHOW", slices.Contains(txVerbs, s.Verb) && s.Verb != "PREPARE" && !c.readOnly():
		t.spoiled = true
		return nil
	}
	return fmt.Errorf("%s is not allowed here", s.Verb)
}

const touchedQuery = `SELECT DISTINCT ` + tableNameSQL + `, l.mode NOT IN ('AccessShareLock', 'ShareUpdateExclusiveLock')
	FROM pg_locks l JOIN pg_class c ON c.oid = coalesce(pg_partition_root(l.relation), l.relation)
		JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND l.mode <> 'RowShareLock'
		AND c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY 1`

func (t *postgresTx) needsAudit(who caller) bool {
	return who.overlay != nil && (!t.server.config.unrestricted() || len(who.overlay.mounts) > 0)
}

func (t *postgresTx) audit(who caller) error {
	if !t.needsAudit(who) {
		return nil
	}
	c := t.server.config
	var breach error
	err := t.each(touchedQuery, nil, func(row []Value) {
		switch table, wrote := row[0].Text(), row[1].Int() != 0; {
		case breach != nil || isOwn(table):
		case wrote:
			breach = who.overlay.checkWrite(c, table)
		case c.Triggers && !c.exposes(table):
			breach = errNoTable(table)
		}
	})
	return cmp.Or(err, breach)
}
