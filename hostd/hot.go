package main

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
)

type hotCommand struct {
	control.HotRequest
	formatFlags
}

func (c *hotCommand) Run(s *session) error { return ask(s, control.Hot, c.HotRequest, c.formatFlags) }

func (d *daemon) hot(_ context.Context, request control.HotRequest, r *control.Reply) error {
	if request.Limit < 0 {
		return control.Usage(errors.New("--limit cannot be negative"))
	}
	if d.agents.Cache.Off() {
		r.Notef("cache.off is set, so queries are not counted")
	}
	columns := []string{"frequency", "query", "updated", "hits", "size"}
	if request.Subqueries {
		columns = append(columns, "site")
	}
	t, listed := r.Table(columns...), 0
	for _, row := range d.agents.Cache.Rows(0) {
		if (row.Site != "") != request.Subqueries {
			continue
		}
		if listed++; request.Limit > 0 && listed > request.Limit {
			continue
		}
		cells := []table.Cell{
			table.Float(math.Round(row.Frequency*10) / 10), table.Text(cmp.Or(row.Text, "(heard one-way, without its text)")),
			table.Time(row.Updated), table.Int(int64(row.Hits)), table.Size(int64(row.Size)), table.Text(row.Site),
		}
		if err := t.Row(cells[:len(columns)]...); err != nil {
			return err
		}
	}
	if err := t.Close(); err != nil {
		return err
	}
	if request.Limit > 0 && listed > request.Limit {
		r.Notef("and %d more; --limit 0 lists them all", listed-request.Limit)
	}
	return nil
}
