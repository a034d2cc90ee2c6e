package sitedb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/sqltext"
)

// postgres is the engine for a PostgreSQL database.
type postgres struct {
	config    Config
	pool      *pgxpool.Pool
	frontEnds pool // SQLite connections in which its tables are foreign
	catalog   atomic.Pointer[postgresCatalog]
	vetted    atomic.Bool // the role has been found to fit the policy
}

// sessionSettings fix the text in which values arrive.
var sessionSettings = map[string]string{
	"client_encoding": "UTF8", "DateStyle": "ISO", "TimeZone": "UTC", "IntervalStyle": "postgres",
	"extra_float_digits": "3", "bytea_output": "hex", "standard_conforming_strings": "on",
	"cursor_tuple_fraction": "1", "lock_timeout": "1s",
}

const (
	maxPostgresConns = 12
	connectTimeout   = 10 * time.Second
)

var errBadURL = errors.New("cannot use the PostgreSQL URL: write postgres://user:password@host:port/database, " +
	"with characters such as @ / ? # % in the password percent-encoded, and check the files and options that it names")

func openPostgres(c Config, vetRole bool) (*DB, error) {
	// The library's own message would quote the URL.
	settings, err := pgxpool.ParseConfig(c.Source)
	if err != nil || strings.Contains(settings.ConnConfig.Database+settings.ConnConfig.Host, "@") {
		return nil, errBadURL
	}
	maps.DeleteFunc(settings.ConnConfig.RuntimeParams, func(name, _ string) bool { return name == "timezone" })
	maps.Copy(settings.ConnConfig.RuntimeParams, sessionSettings)
	if settings.ConnConfig.RuntimeParams["application_name"] == "" {
		settings.ConnConfig.RuntimeParams["application_name"] = "sojourn"
	}
	if settings.ConnConfig.ConnectTimeout == 0 {
		settings.ConnConfig.ConnectTimeout = connectTimeout
	}
	if !strings.Contains(c.Source, "pool_max_conns") {
		settings.MaxConns = maxPostgresConns
	}
	settings.MaxConnIdleTime = time.Minute
	// Notice within seconds a server that vanishes in the middle of a statement.
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 3 * time.Second, Interval: time.Second, Count: 5}}
	settings.ConnConfig.DialFunc = dialer.DialContext
	p := &postgres{config: c}
	p.vetted.Store(!vetRole)
	if p.pool, err = pgxpool.NewWithConfig(context.Background(), settings); err != nil {
		return nil, errBadURL
	}
	return newDB(c, p), nil
}

func (p *postgres) close() {
	p.frontEnds.close()
	p.pool.Close()
}

func (p *postgres) check(ctx context.Context) error {
	tx, err := p.begin(ctx, reading, lockPatience)
	if err == nil {
		tx.end(true)
	}
	return err
}

// A snapshot lists which transactions have ended, in whatever order they did.
const versionQuery = "SELECT pg_postmaster_start_time() || ' ' || pg_current_snapshot()"

func (p *postgres) version(ctx context.Context) (version string) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	tx, err := p.begin(ctx, autocommit, lockPatience)
	if err != nil {
		return ""
	}
	t := tx.(*postgresTx)
	defer t.end(true)
	if t.each(versionQuery, nil, func(row []Value) { version = row[0].Text() }) != nil {
		return ""
	}
	return version
}

func (p *postgres) begin(ctx context.Context, mode txMode, patience time.Duration) (transaction, error) {
	var sql string
	switch mode {
	case reading, glancing:
		sql = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	case writing, writingUnsynced:
		sync := "CASE current_setting('synchronous_commit') WHEN 'off' THEN 'local' ELSE current_setting('synchronous_commit') END"
		if mode == writingUnsynced {
			sync = "'off'"
		}
		sql = fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT set_config('lock_timeout', '%d', true), set_config('synchronous_commit', %s, true)",
			patience.Milliseconds(), sync)
	}
	t, err := p.connect(ctx, sql)
	if errors.Is(err, errStale) { // the server has restarted, so the other connections are dead too
		p.pool.Reset()
		t, err = p.connect(ctx, sql)
	}
	if err != nil {
		return nil, err
	}
	t.mode = mode
	if !p.vetted.Load() {
		if err := t.vetRole(); err != nil {
			t.end(true)
			return nil, err
		}
		p.vetted.Store(true)
	}
	return t, nil
}

var errStale = fmt.Errorf("%w: the connection was lost", ErrLocked)

func (p *postgres) connect(ctx context.Context, first string) (*postgresTx, error) {
	// A slow connection goes on being made for the next attempt.
	attempt, cancel := context.WithTimeoutCause(ctx, lockPatience, ErrLocked)
	defer cancel()
	conn, err := p.pool.Acquire(attempt)
	if err != nil {
		return nil, explainPostgres(attempt, err, true)
	}
	t := &postgresTx{ctx: ctx, server: p, conn: conn, wire: conn.Conn().PgConn()}
	if first == "" {
		return t, nil
	}
	attempt, cancel = context.WithTimeoutCause(ctx, 2*lockPatience, ErrLocked)
	defer cancel()
	if err := t.wire.Exec(attempt, first).Close(); err != nil {
		defer t.end(false)
		if t.wire.IsClosed() && attempt.Err() == nil {
			return nil, errStale
		}
		return nil, explainPostgres(attempt, err, t.wire.IsClosed())
	}
	return t, nil
}

// Errors whose SQLSTATE starts so may pass: lost connections, deadlocks, locks,
// too many clients, and a server that is starting or stopping.
var passingStates = []string{"080", "40001", "40P01", "55P03", "53300", "57P"}

type postgresError struct{ *pgconn.PgError }

func (e postgresError) Unwrap() error { return e.PgError }

func (e postgresError) Error() string {
	parts := slices.DeleteFunc([]string{e.Message, e.Detail, e.Hint}, func(s string) bool { return s == "" })
	return strings.Join(parts, ": ")
}

func explainPostgres(ctx context.Context, err error, disconnected bool) error {
	server, spoke := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case spoke && slices.ContainsFunc(passingStates, func(s string) bool { return strings.HasPrefix(server.Code, s) }):
		return fmt.Errorf("%w: %s", ErrLocked, server.Message)
	case spoke:
		return postgresError{server}
	case disconnected:
		if failure, ok := errors.AsType[*net.OpError](err); ok { // the library repeats it for each way that it tried
			err = failure
		}
		return fmt.Errorf("%w: %s", ErrLocked, strings.Join(strings.Fields(err.Error()), " "))
	}
	return err
}

type postgresTx struct {
	ctx      context.Context
	server   *postgres
	mode     txMode
	conn     *pgxpool.Conn
	wire     *pgconn.PgConn
	catalog  *postgresCatalog
	cursors  int
	unclosed string // statements that close finished cursors
	spoiled  bool   // a statement may have changed the session
}

func (t *postgresTx) explain(err error) error { return explainPostgres(t.ctx, err, t.wire.IsClosed()) }

// do runs trusted statements that have no parameters, in one round trip.
func (t *postgresTx) do(sql string) error { return t.explain(t.wire.Exec(t.ctx, sql).Close()) }

func (t *postgresTx) start(sql string, args []Value) (*postgresCursor, error) {
	if strings.Contains(sql, "\x00") {
		return nil, errors.New("the SQL contains a NUL character")
	}
	if len(args) > 0 {
		sql = sqltext.NumberParameters(sql)
	}
	values, types := postgresParameters(args)
	// This protocol takes one statement, so none can hide behind another.
	return t.cursorOn(t.wire.ExecParams(t.ctx, sql, values, types, nil, nil)), nil
}

func (t *postgresTx) cursorOn(result *pgconn.ResultReader) *postgresCursor {
	c := &postgresCursor{tx: t, result: result, names: []string{}}
	for _, field := range c.result.FieldDescriptions() {
		c.names, c.types = append(c.names, field.Name), append(c.types, postgresTypes[field.DataTypeOID])
	}
	return c
}

func (t *postgresTx) query(sql string, args []Value) (*Rows, error) {
	c, err := t.start(sql, args)
	if err != nil {
		return nil, err
	}
	rows := &Rows{cursor: c}
	if len(c.names) == 0 { // it has failed, or has nothing to give
		if err := rows.Close(); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (t *postgresTx) each(sql string, args []Value, fn func(row []Value)) error {
	rows, err := t.query(sql, args)
	if err != nil {
		return err
	}
	return rows.each(fn)
}

func (t *postgresTx) run(ctx context.Context, s sqltext.Statement, args []Value, who caller, result func(*Rows) error) (changed int64, err error) {
	defer func(outer context.Context) { t.ctx = outer }(t.ctx)
	t.ctx = ctx
	if who.overlay != nil {
		if err := t.admit(s, who); err != nil {
			return 0, err
		}
	}
	// A script that brings its own transactions is audited before each commit.
	if t.mode == autocommit && t.needsAudit(who) {
		if s.Verb == "COMMIT" || s.Verb == "END" {
			err = t.audit(who)
		} else if !t.active() && slices.Contains(rowVerbs, s.Verb) {
			err = t.do("BEGIN")
			defer func() {
				if err == nil {
					_, err = t.run(ctx, sqltext.Statement{SQL: "COMMIT", Verb: "COMMIT"}, nil, who, nil)
				}
			}()
		}
		if err != nil {
			return 0, err
		}
	}
	c, err := t.start(s.SQL, args)
	if err != nil {
		return 0, err
	}
	c.lenient = true
	if err := deliver(&Rows{cursor: c}, result); err != nil {
		return 0, err
	}
	if c.tag.Insert() || c.tag.Update() || c.tag.Delete() || s.Verb == "MERGE" {
		changed = c.tag.RowsAffected()
	}
	return changed, nil
}

var copyLine = regexp.MustCompile(`(?m)^COPY .*?, line (\d+)`)

func (t *postgresTx) insert(table string, columns []string, rows iter.Seq[[]Value], _ caller) error {
	from, to := io.Pipe()
	done := make(chan error, 1)
	go func() {
		_, err := t.wire.CopyFrom(t.ctx, from, fmt.Sprintf("COPY %s (%s) FROM STDIN", table, quoteNames(columns)))
		_ = from.Close()
		done <- err
	}()
	err := func() (err error) {
		defer func() { // also if rows panics
			_ = to.Close()
			err = <-done
		}()
		var buffer []byte
		for row := range rows {
			if buffer = appendCopyRow(buffer, row); len(buffer) >= 60<<10 {
				if _, err := to.Write(buffer); err != nil {
					return nil
				}
				buffer = buffer[:0]
			}
		}
		_, _ = to.Write(buffer) // CopyFrom has the reason if this fails
		return nil
	}()
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		if m := copyLine.FindStringSubmatch(server.Where); m != nil {
			line, _ := strconv.ParseInt(m[1], 10, 64)
			return &rowError{index: line - 1, error: t.explain(err)}
		}
	}
	return t.explain(err)
}

func (t *postgresTx) active() bool { return !t.wire.IsClosed() && t.wire.TxStatus() != 'I' }

func (t *postgresTx) commit() error {
	switch {
	case t.mode == autocommit:
		return nil
	case t.wire.TxStatus() == 'E':
		return errors.New("the transaction was rolled back after an error")
	}
	return t.do("COMMIT")
}

// TRUNCATE and a rewriting ALTER TABLE make a table look empty to older snapshots.
const rewrittenQuery = `SELECT c.relname FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
	WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'm') AND c.oid >= 16384 AND c.relfilenode <> pg_relation_filenode(c.oid)`

func (t *postgresTx) verify() error {
	if !t.mode.reads() || t.wire.IsClosed() || t.wire.TxStatus() != 'T' { // a failure has been reported
		return nil
	}
	results, err := t.wire.Exec(t.ctx, rewrittenQuery).ReadAll()
	if err == nil && len(results[0].Rows) > 0 {
		return fmt.Errorf("%w: %s was truncated or rewritten", errChanged, results[0].Rows[0][0])
	}
	return t.explain(err)
}

func (t *postgresTx) end(intact bool) {
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	if intact && t.active() {
		intact = t.wire.Exec(ctx, "ROLLBACK").Close() == nil
	}
	if !intact || t.spoiled {
		_ = t.wire.Close(ctx)
	}
	t.conn.Release()
}
