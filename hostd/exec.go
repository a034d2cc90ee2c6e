package main

import (
	"context"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type execCommand struct {
	SQL    *string `arg:"" optional:"" name:"sql" help:"The statements. Default: standard input."`
	On     string  `help:"Run them at each of these hosts exactly once, whenever it can be reached." placeholder:"HOSTS"`
	Key    string  `help:"With --on: a host that has applied this key does not apply it again." placeholder:"KEY"`
	Detach bool    `short:"d" help:"With --on: print an id for hostd progress, and do not wait."`
	formatFlags
}

func (c *execCommand) Run(s *session) error {
	if c.On == "" && (c.Key != "" || c.Detach) {
		return usagef("--key and --detach go with --on HOSTS")
	}
	sql, err := s.readSQL(c.SQL)
	if err != nil {
		return err
	}
	if c.On != "" {
		return ask(s, control.ExecOn, control.ExecOnRequest{On: c.On, SQL: sql, Key: c.Key, Detach: c.Detach}, c.formatFlags)
	}
	return ask(s, control.Exec, sql, c.formatFlags)
}

func (d *daemon) exec(ctx context.Context, sql string, r *control.Reply) error {
	changed, err := d.host.Site().Exec(ctx, sql, func(rows *sitedb.Rows) error {
		t := r.Table(rows.Columns()...)
		var cells []table.Cell
		for rows.Next() {
			cells = appendCells(cells[:0], rows.Row())
			if err := t.Row(cells...); err != nil {
				return err
			}
		}
		if err := rows.Err(); err != nil {
			return err
		}
		return t.Close()
	})
	if err == nil && changed > 0 {
		r.Notef("Changed %s.", count(changed, "row"))
	}
	return err
}

// appendCells turns a row of SQL values into a row of a table.
func appendCells(cells []table.Cell, row []sitedb.Value) []table.Cell {
	for _, value := range row {
		cell := table.Null
		switch value.Kind() {
		case sitedb.KindInt:
			cell = table.Int(value.Int())
		case sitedb.KindFloat:
			cell = table.Float(value.Float())
		case sitedb.KindText:
			cell = table.Text(value.Text())
		case sitedb.KindBlob:
			cell = table.Blob(value.Blob())
		}
		cells = append(cells, cell)
	}
	return cells
}
