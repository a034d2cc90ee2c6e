package main

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

type importCommand struct{ control.ImportRequest }

func (c *importCommand) Run(s *session) error {
	if c.Delimiter == "tab" || c.Delimiter == `\t` {
		c.Delimiter = "\t"
	}
	if utf8.RuneCountInString(c.Delimiter) > 1 {
		return usagef("--delimiter is one character, or tab")
	}
	file, err := s.open(c.File)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		c.Size = info.Size()
	}
	if c.File == "-" {
		c.File = "stdin"
	}
	// The bytes go through the socket because the daemon may not be able to see the file.
	t := s.terminal(formatFlags{})
	t.Input = file
	defer s.meter.erase()
	return control.Import.Call(s.ctx, s.dir, c.ImportRequest, t)
}

func (d *daemon) importFile(ctx context.Context, req control.ImportRequest, r *control.Reply) error {
	options := sitedb.ImportOptions{
		Name: req.File, Format: req.InputFormat, Encoding: req.Encoding, Decimal: req.Decimal, Dates: req.Dates,
		Progress: func(rows, bytes int64) {
			r.Progress(control.Progress{Label: count(rows, "row"), Done: bytes, Total: req.Size, Unit: "bytes"})
		},
	}
	if req.Delimiter != "" {
		options.Delimiter, _ = utf8.DecodeRuneInString(req.Delimiter)
	}
	imported, err := d.host.Site().Import(ctx, req.Table, r.Input, options)
	if err != nil {
		return err
	}
	for _, note := range imported.Notes {
		r.Notef("%s", note)
	}
	if imported.Created {
		columns := make([]string, len(imported.Columns))
		for i, column := range imported.Columns {
			columns[i] = strings.TrimSpace(column.Name + " " + column.Type)
		}
		r.Notef("Made %s (%s).", req.Table, strings.Join(columns, ", "))
	}
	r.Notef("Loaded %s into %s.", count(imported.Rows, "row"), req.Table)
	return nil
}

// count gives "1 row" or "1,200 rows".
func count(n int64, noun string) string {
	return fmt.Sprintf("%s %s", humanize.Comma(n), english.PluralWord(int(min(n, 2)), noun, ""))
}
