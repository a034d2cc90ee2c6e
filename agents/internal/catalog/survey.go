package catalog

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

const (
	describeService = "catalog.describe/1"
	describeLimit   = 16 << 20
	// askTimeout bounds the wait for a host's first word. Digesting a large
	// table may take longer than that.
	askTimeout    = 2 * time.Second
	surveyAtOnce  = 128
	countedAtMost = 2000 // rows; beyond that, a count is estimated
)

// shape is a table at one site.
type shape struct {
	Name    string
	Columns []sitedb.Column
	Key     []string
	Rows    int64
	Digest  Digest
}

type describeRequest struct {
	Tables  []string // none means all
	Count   bool
	Digests bool
}

type description struct {
	Tables []shape
	Error  string
}

// site is what a survey learnt of one host.
type site struct {
	description
	name    string
	trouble error // why it did not answer
	known   bool  // it answered, or the directory had its tables
}

type sites []*site

// survey asks hosts for their tables. For one that does not answer it takes
// what that host last published.
func (c *Catalog) survey(ctx context.Context, hosts []string, request describeRequest) sites {
	var found sites
	for _, name := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if _, err := c.node.Member(name); err == nil {
			found = append(found, &site{name: name})
		}
	}
	each(found, func(s *site) {
		s.description, s.trouble = c.ask(ctx, s.name, request)
		s.known = s.trouble == nil
		if !s.known {
			if last, err := published[description](ctx, c, s.name, schemaTopic); err == nil && last != nil {
				s.description, s.known = *last, true
			}
		}
	})
	return found
}

func each(all sites, do func(*site)) {
	var group errgroup.Group
	group.SetLimit(surveyAtOnce)
	for _, s := range all {
		group.Go(func() error { do(s); return nil })
	}
	_ = group.Wait() // do has no error
}

func (c *Catalog) ask(ctx context.Context, host string, request describeRequest) (description, error) {
	if host == c.host.Name() {
		return c.describe(ctx, request)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(askTimeout, cancel)
	defer silence.Stop()

	stream, err := c.node.Dial(ctx, host, describeService)
	if err != nil {
		return description{}, err
	}
	defer func() { _ = stream.Close() }()
	context.AfterFunc(ctx, func() { _ = stream.Close() })
	if err := wire.Send(stream, request); err != nil {
		return description{}, err
	}
	in := bufio.NewReader(stream)
	if request.Digests {
		if _, err := wire.ReadFrame(in, 1); err != nil {
			return description{}, err
		}
		silence.Stop()
	}
	answer, err := wire.Receive[description](in, describeLimit)
	if err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer, err
}

func (c *Catalog) serveDescription(ctx context.Context, stream transport.Stream) {
	request, err := wire.Receive[describeRequest](bufio.NewReader(stream), describeLimit)
	if err != nil || request.Digests && wire.WriteFrame(stream, []byte{0}) != nil {
		return
	}
	answer, err := c.describe(ctx, request)
	if err != nil {
		answer = description{Error: err.Error()}
	}
	_ = wire.Send(stream, answer) // the asker sees the stream break
}

// describe gives this site's tables.
func (c *Catalog) describe(ctx context.Context, request describeRequest) (description, error) {
	schema, err := c.host.Site().Schema(ctx)
	if err != nil {
		return description{}, err
	}
	tables := schema.Tables
	if len(request.Tables) > 0 {
		tables = nil
		for _, name := range request.Tables {
			if table := schema.Table(name); table != nil {
				tables = append(tables, table)
			}
		}
	}
	var d description
	for _, table := range tables {
		d.Tables = append(d.Tables, shape{Name: table.Name, Columns: table.Columns, Key: table.PrimaryKey})
	}
	if len(tables) == 0 || !request.Count && !request.Digests {
		return d, nil
	}
	err = c.host.Site().Read(ctx, func(snapshot *sitedb.Snapshot) (err error) {
		for i, table := range tables {
			if request.Count {
				d.Tables[i].Rows = estimate(snapshot, table)
			}
			if request.Digests {
				if d.Tables[i].Digest, err = c.DigestOf(snapshot, table.Name); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if !request.Digests {
		err = nil // a locked database leaves the counts unknown, and the rest true
	}
	return d, err
}

// estimate counts a table's rows roughly and quickly; 0 is unknown.
func estimate(snapshot *sitedb.Snapshot, table *sitedb.Table) int64 {
	if table.View || table.Virtual {
		return 0
	}
	name := sitedb.QuoteName(table.Name)
	if table.RowID {
		span := integer(snapshot, fmt.Sprintf("SELECT (SELECT max(rowid) FROM %s) - (SELECT min(rowid) FROM %[1]s) + 1", name))
		// Keys may be sparse, so a large span is believed only of a table that is not small.
		if span <= countedAtMost || integer(snapshot, fmt.Sprintf("SELECT 1 FROM %s LIMIT 1 OFFSET %d", name, countedAtMost)) == 1 {
			return span
		}
	}
	count := integer(snapshot, fmt.Sprintf("SELECT count(*) FROM (SELECT 1 FROM %s LIMIT %d)", name, countedAtMost+1))
	if count > countedAtMost {
		return 0
	}
	return count
}

func integer(snapshot *sitedb.Snapshot, sql string) int64 {
	rows, err := snapshot.Query(sql)
	if err != nil {
		return 0
	}
	defer func() { _ = rows.Close() }()
	if !rows.Next() || rows.Row()[0].Kind() != sitedb.KindInt {
		return 0
	}
	return rows.Row()[0].Int()
}

// assume takes a host of which nothing could be learnt to have what it had before.
func (all sites) assume(before Table) {
	for _, s := range all {
		if !s.known && slices.Contains(before.Holders, s.name) {
			s.Tables = []shape{{Name: before.Name, Columns: before.Columns, Key: before.Key, Rows: before.Rows}}
		}
	}
}
