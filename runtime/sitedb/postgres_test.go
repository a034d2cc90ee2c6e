//go:build wide

package sitedb

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/pgtest"
)

var databases atomic.Int32

func newDatabase(t *testing.T, server *pgtest.Server, script string) string {
	t.Helper()
	url, err := server.NewDatabase(fmt.Sprint("site", databases.Add(1)))
	check(t, err)
	check(t, server.Exec(url, script))
	return url
}

func TestPostgres(t *testing.T) {
	server := pgtest.New(t)
	runSuite(t, func(t *testing.T, script string) site {
		url := newDatabase(t, server, script)
		return site{Config{Source: url, Writable: []string{"*"}}, func(sql string) { check(t, server.Exec(url, sql)) }}
	})
}
