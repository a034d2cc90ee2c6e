package main

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

// postgres is a server with a database for each site.
type postgres struct {
	*pgtest.Server
	t      hostdtest.TB
	tables []table
	made   int
}

func startPostgres(t hostdtest.TB, tables []table) *postgres {
	server, err := pgtest.Start("fsync=off", "shared_buffers=1GB", "work_mem=256MB", "jit=off", "autovacuum=off", "max_connections=400")
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	p := &postgres{Server: server, t: t, tables: tables}
	for _, site := range sites {
		must(t, p.Exec(p.URL("postgres"), "CREATE DATABASE "+site))
	}
	for _, table := range tables {
		for i, site := range table.holders {
			conn := p.connect(site)
			p.run(conn, table.create())
			_, err := conn.CopyFrom(context.Background(), bytes.NewReader(table.tsv(i)), "COPY "+table.name+" FROM STDIN")
			must(t, err)
			p.run(conn, table.finish())
			p.run(conn, "VACUUM "+table.name)
		}
	}
	return p
}

func (p *postgres) connect(database string) *pgconn.PgConn {
	conn, err := pgconn.Connect(context.Background(), p.URL(database))
	must(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (p *postgres) run(conn *pgconn.PgConn, sql string) {
	must(p.t, conn.Exec(context.Background(), sql).Close())
}

// Server options that suit each kind of network.
const (
	nearSites = "fetch_size '10000'"
	farSites  = "fetch_size '200000', fdw_startup_cost '5000', fdw_tuple_cost '1'"
)

// coordinators makes sessions whose tables are all foreign, reached through port,
// which must be fast meanwhile. They have remote estimates or statistics of their
// own, and partitionwise plans or not, since any of the four can be the fastest.
func (p *postgres) coordinators(port int, options string) (list []coordinator) {
	for _, remoteEstimates := range []bool{true, false} {
		p.made++
		name := fmt.Sprint("coordinator", p.made)
		must(p.t, p.Exec(p.URL("postgres"), "CREATE DATABASE "+name))
		conn := p.connect(name)
		p.run(conn, "CREATE EXTENSION postgres_fdw")
		for _, site := range sites {
			p.run(conn, fmt.Sprintf(`CREATE SERVER %s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '%d', dbname '%[1]s',
					use_remote_estimate '%[3]t', async_capable 'true', parallel_commit 'true', %[5]s);
				CREATE USER MAPPING FOR CURRENT_USER SERVER %[1]s OPTIONS (user 'postgres', password '%[4]s')`, site, port, remoteEstimates, pgtest.Password, options))
		}
		for _, table := range p.tables {
			p.run(conn, foreignTable(table))
			if !remoteEstimates {
				p.run(conn, "ANALYZE "+table.name)
			}
		}
		list = append(list, p.session(name, ""), p.session(name, "SET enable_partitionwise_join = on; SET enable_partitionwise_aggregate = on"))
	}
	return list
}

func foreignTable(t table) string {
	columns := strings.ReplaceAll(t.columns, " PRIMARY KEY", "")
	if len(t.holders) == 1 {
		return fmt.Sprintf("CREATE FOREIGN TABLE %s (%s) SERVER %s", t.name, columns, t.holders[0])
	}
	sql := fmt.Sprintf("CREATE TABLE %s (%s) PARTITION BY LIST (((id - 1) %% %d));", t.name, columns, len(t.holders))
	for i, site := range t.holders {
		sql += fmt.Sprintf("CREATE FOREIGN TABLE %s_%s PARTITION OF %[1]s FOR VALUES IN (%[3]d) SERVER %[2]s OPTIONS (table_name '%[1]s');", t.name, site, i)
	}
	return sql
}

type coordinator struct {
	conn               *pgconn.PgConn
	database, settings string
}

func (p *postgres) session(database, settings string) coordinator {
	conn := p.connect(database)
	p.run(conn, settings)
	return coordinator{conn, database, settings}
}

func (c coordinator) ask(sql string) (csv []byte, err error) {
	rows := c.conn.ExecParams(context.Background(), sql, nil, nil, nil, nil)
	for rows.NextRow() {
		csv = append(append(csv, bytes.Join(rows.Values(), []byte(","))...), '\n')
	}
	_, err = rows.Close()
	return csv, err
}

// race starts a query in a new session like each of these at once, and returns the one whose like answers first.
func (p *postgres) race(sql string, entrants []coordinator) (winner coordinator) {
	var sessions []coordinator
	for _, c := range entrants {
		sessions = append(sessions, p.session(c.database, c.settings))
	}
	finished := make(chan coordinator)
	for i, session := range sessions {
		go func() {
			_, _ = session.ask(sql) // the losers are cancelled, and the winner will be asked again
			finished <- entrants[i]
		}()
	}
	winner = <-finished
	for _, session := range sessions {
		must(p.t, session.conn.CancelRequest(context.Background()))
	}
	for range len(sessions) - 1 {
		<-finished
	}
	for _, session := range sessions {
		_ = session.conn.Close(context.Background())
	}
	return winner
}
