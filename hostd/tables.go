package main

import (
	"context"
	"strings"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
)

type tablesCommand struct {
	List   listTablesCommand `cmd:"" default:"withargs" help:"List each table, its kind, holders, columns and problems. This is the default."`
	Split  splitCommand      `cmd:"" help:"Declare that each holder has some of the rows."`
	Copied copiedCommand     `cmd:"" help:"Declare that each holder has all the rows."`
}

type listTablesCommand struct{ formatFlags }

func (c *listTablesCommand) Run(s *session) error {
	return ask(s, control.Tables, control.Nothing{}, c.formatFlags)
}

func (d *daemon) tables(ctx context.Context, _ control.Nothing, r *control.Reply) error {
	listings, err := d.agents.Catalog.List(ctx)
	if err != nil {
		return err
	}
	t := r.Table("name", "kind", "holders", "primary", "columns", "problems")
	for _, listing := range listings {
		kind := listing.Kind.String()
		if listing.Undeclared {
			kind = "undeclared"
		}
		columns := make([]string, len(listing.Columns))
		for i, column := range listing.Columns {
			columns[i] = column.Name
		}
		err := t.Row(table.Text(listing.Name), table.Text(kind), table.List(listing.Holders), optional(listing.Primary),
			table.List(columns), optional(strings.Join(listing.Problems, "; ")))
		if err != nil {
			return err
		}
	}
	return t.Close()
}

type splitCommand struct{ control.SplitRequest }

func (c *splitCommand) Run(s *session) error {
	return ask(s, control.Split, c.SplitRequest, formatFlags{})
}

func (d *daemon) split(ctx context.Context, req control.SplitRequest, r *control.Reply) error {
	if err := d.agents.Catalog.Split(ctx, req.Names, agents.SplitOptions{On: req.On, AcrossHosts: req.AcrossHosts, Types: req.Types}); err != nil {
		return err
	}
	return d.noteDeclared(ctx, req.Names, r)
}

type copiedCommand struct{ control.CopiedRequest }

func (c *copiedCommand) Run(s *session) error {
	return ask(s, control.Copied, c.CopiedRequest, formatFlags{})
}

func (d *daemon) copied(ctx context.Context, req control.CopiedRequest, r *control.Reply) error {
	if err := d.agents.Catalog.Copied(ctx, req.Names, req.Primary); err != nil {
		return err
	}
	return d.noteDeclared(ctx, req.Names, r)
}

// noteDeclared says how the tables are now held, and what hostd tables would flag.
func (d *daemon) noteDeclared(ctx context.Context, names []string, r *control.Reply) error {
	listings, err := d.agents.Catalog.List(ctx, names...)
	for _, listing := range listings {
		r.Notef("%v", listing.Table)
		for _, problem := range listing.Problems {
			r.Notef("  %s", problem)
		}
	}
	return err
}
