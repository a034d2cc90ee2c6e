package sitedb

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// actor says on whose behalf a statement runs.
type actor uint8

const (
	_      actor = iota // Sojourn itself, which has no policy
	reader              // anyone's SELECT
	agent               // a write that must stay within its transaction
	owner               // a script from the host's own user
)

// policy decides what an untrusted statement may do in SQLite.
type policy struct {
	actor   actor
	config  Config
	overlay *overlay
	catalog *catalog

	readVolatile bool // the last statement compiled reads a Volatile table
	alteredConn  bool // something was set that outlasts the transaction
}

var (
	errNotSelect   = errors.New("only a SELECT can run here")
	errTransaction = errors.New("these statements already run in a transaction, which they may not begin or end")
	errSchemaFixed = errors.New(`this site does not allow changes to its schema; "*" in database.writable would`)
)

func errNoTable(name string) error { return fmt.Errorf("no such table: %s", name) }

func errReserved(name string) error {
	return fmt.Errorf("%s: names that start with %s are reserved", name, ownPrefix)
}

func errNotWritable(table string) error {
	return fmt.Errorf("table %s is not writable at this site; list it in --writable, or database.writable in hostd.toml", table)
}

// schemaPragmas only describe the schema.
var schemaPragmas = []string{
	"table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list",
}

// authorize judges one action. within names the trigger or view that causes it,
// but a WITH clause can forge that for reads, so checkNames guards those.
func (p *policy) authorize(action sqlite3.AuthorizerActionCode, first, second, schema, within string) error {
	switch action {
	case sqlite3.AUTH_SELECT, sqlite3.AUTH_RECURSIVE, sqlite3.AUTH_FUNCTION:
		return nil
	case sqlite3.AUTH_READ:
		if t := p.catalog.schema.Table(first); t != nil && t.Volatile {
			p.readVolatile = true
		}
		return p.overlay.faults[FoldName(first)]
	case sqlite3.AUTH_PRAGMA:
		return p.authorizePragma(FoldName(first))
	case sqlite3.AUTH_INSERT, sqlite3.AUTH_UPDATE, sqlite3.AUTH_DELETE:
		if isSQLites(first) && (p.config.allWritable() || isSchemaTable(first)) {
			return nil // SQLite's own bookkeeping; it refuses direct writes to its schema itself
		}
		if p.actor != reader && isOwn(within) {
			return nil // a capture trigger
		}
		err := p.authorizeWrite(first)
		if err != nil && within != "" {
			return fmt.Errorf("trigger %s: %w", within, err)
		}
		return err
	}
	if p.actor == reader {
		return errNotSelect
	}
	if schema == "temp" && p.actor == agent && action != sqlite3.AUTH_DROP_TEMP_TRIGGER {
		return errors.New("agents cannot make temporary objects; use a WITH clause")
	}
	p.alteredConn = p.alteredConn || schema == "temp"

	switch action {
	case sqlite3.AUTH_TRANSACTION, sqlite3.AUTH_SAVEPOINT:
		if p.actor == agent {
			return errTransaction
		}
		return nil
	case sqlite3.AUTH_ATTACH, sqlite3.AUTH_DETACH:
		if p.actor == agent || !p.config.unrestricted() {
			return errors.New("ATTACH and VACUUM are not allowed here")
		}
		p.alteredConn = true
		return nil
	}
	if !p.config.allWritable() {
		return errSchemaFixed
	}
	return p.authorizeSchemaChange(action, first, second)
}

func (p *policy) authorizeSchemaChange(action sqlite3.AuthorizerActionCode, first, second string) error {
	switch action {
	case sqlite3.AUTH_CREATE_INDEX, sqlite3.AUTH_DROP_INDEX, sqlite3.AUTH_DROP_TRIGGER:
		if isOwn(second) {
			return errReserved(second)
		} else if p.catalog.hidden[FoldName(second)] {
			return fmt.Errorf("%s belongs to a table that is not in --expose", first)
		}
	case sqlite3.AUTH_CREATE_VTABLE:
		if len(p.config.Expose) > 0 {
			return errors.New("a site that hides tables allows no new virtual tables, whose arguments could name them")
		}
		return p.authorizeWrite(first)
	case sqlite3.AUTH_CREATE_TABLE, sqlite3.AUTH_CREATE_VIEW,
		sqlite3.AUTH_DROP_TABLE, sqlite3.AUTH_DROP_VIEW, sqlite3.AUTH_DROP_VTABLE:
		return p.authorizeWrite(first)
	case sqlite3.AUTH_ALTER_TABLE, sqlite3.AUTH_CREATE_TRIGGER:
		return p.authorizeWrite(second)
	}
	return nil
}

func (p *policy) authorizePragma(name string) error {
	switch {
	case name == "data_version" || name == "page_size" && p.actor != owner: // FTS5 and R*Tree ask
		return nil
	case len(p.config.Expose) == 0 && slices.Contains(schemaPragmas, name):
		return nil
	case p.actor == owner && p.config.unrestricted():
		p.alteredConn = true
		return nil
	}
	return fmt.Errorf("PRAGMA %s is not allowed here", name)
}

func (p *policy) authorizeWrite(table string) error {
	if p.catalog.shadows[FoldName(table)] {
		return nil // SQLite's defensive mode lets only their virtual table write these
	}
	if p.actor == reader {
		return errNotSelect
	}
	return p.overlay.checkWrite(p.config, table)
}

// checkNames refuses a statement that names anything hidden. The authorizer
// cannot: it is not told of the columns that a NATURAL JOIN compares.
func (p *policy) checkNames(sql string) error {
	narrowed := len(p.config.Expose) > 0
	if !narrowed && !strings.Contains(FoldName(sql), ownPrefix) {
		return nil
	}
	names, err := sqltext.Objects(sql)
	if err != nil {
		return err
	}
	for _, name := range names {
		folded := FoldName(name)
		describesSchema := isSQLites(folded) || strings.HasPrefix(folded, "pragma_")
		switch {
		case isOwn(name):
			return errReserved(name)
		case narrowed && (p.catalog.hidden[folded] || describesSchema):
			return errNoTable(name)
		}
	}
	return nil
}

func isSQLites(table string) bool { return strings.HasPrefix(FoldName(table), "sqlite_") }

func isSchemaTable(table string) bool {
	return table == "sqlite_master" || table == "sqlite_temp_master"
}
