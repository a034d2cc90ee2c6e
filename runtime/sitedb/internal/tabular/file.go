// Package tabular reads CSV, TSV and JSON Lines files as people and spreadsheets
// save them. It reads a file twice, so that every cell has a say in its column's
// type and nothing is guessed from a sample.
package tabular

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// Options settle what a file does not show.
type Options struct {
	Name      string
	Format    string
	Delimiter rune
	Decimal   string
	Dates     string
}

const maxColumns = 1600 // as in PostgreSQL

var errEmpty = errors.New("the file is empty")

// File is a table in UTF-8 text that has been checked and surveyed.
type File struct {
	Columns []*Column
	Rows    int64
	Notes   []string // what was left out or respelled

	options   Options
	text      *io.SectionReader
	json      bool
	delimiter byte
	header    record
	padded    bool // a space follows each delimiter
	totalLine int
	all       []*Column      // by position in a record
	positions map[string]int // by name, in lower case
}

// Progress is told how many bytes of a file a pass has read.
type Progress func(bytes int64)

// Survey reads the whole of text. Settle each column before calling Read.
func Survey(ctx context.Context, text *io.SectionReader, o Options, progress Progress) (*File, error) {
	f := &File{options: o, text: text, delimiter: ',', positions: map[string]int{}}
	if err := f.readHead(); err != nil {
		return nil, err
	}
	var last record
	err := f.each(ctx, true, progress, func(r *record) error {
		if last.line > 0 {
			f.observe(&last) // it was not the last after all
			last = record{}
		}
		if !f.json && f.Rows >= 2 && mayBeTotal(r) {
			last = record{line: r.line, cells: slices.Clone(r.cells)}
		} else {
			f.observe(r)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if last.line > 0 {
		if err := f.judgeTotal(ctx, &last); err != nil {
			return nil, err
		}
	}
	for i, c := range f.all {
		if c.Name == "" && c.filled == 0 {
			continue
		}
		for n := i + 1; c.Name == ""; n++ {
			if name := fmt.Sprint("column", n); !f.has(name) {
				c.Name, f.positions[name] = name, i
			}
		}
		f.Columns = append(f.Columns, c)
	}
	if len(f.Columns) == 0 {
		return nil, errEmpty
	}
	return f, nil
}

func (f *File) observe(r *record) {
	f.Rows++
	for i, cell := range r.cells[:min(len(r.cells), len(f.all))] {
		f.all[i].observe(cell, f.json && r.literal[i], f.json, r.line)
	}
}

func (f *File) note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

func (f *File) readHead() error {
	o := f.options
	switch {
	case !slices.Contains([]string{"", "csv", "tsv", "jsonl"}, o.Format):
		return fmt.Errorf("no format %q; use csv, tsv or jsonl", o.Format)
	case !slices.Contains([]string{"", ".", ","}, o.Decimal):
		return fmt.Errorf(`the decimal mark is "." or ",", not %q`, o.Decimal)
	case !slices.Contains([]string{"", "dmy", "mdy", "text"}, o.Dates):
		return fmt.Errorf("no order of dates %q; use dmy, mdy or text", o.Dates)
	}
	buffer, err := io.ReadAll(io.NewSectionReader(f.text, 0, chunkSize))
	if err != nil {
		return err
	}
	head := string(buffer)
	if first, _, _ := strings.Cut(head, "\n"); strings.HasPrefix(head, "PK\x03\x04") || strings.Contains(first[:min(len(first), 64)], "\x00") {
		return errors.New("this is not a text file; save it as CSV, or if it is UTF-16, say --encoding utf-16le")
	}
	format := o.Format
	if format == "" {
		format = map[string]string{".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}[strings.ToLower(filepath.Ext(o.Name))]
	}
	if f.json = format == "jsonl" || format == "" && strings.HasPrefix(strings.TrimLeft(head, " \t\r\n["), "{"); f.json {
		return nil
	}
	if format == "tsv" {
		f.delimiter = '\t'
	}
	return f.readLayout(head)
}

func (f *File) has(name string) bool {
	_, found := f.positions[strings.ToLower(name)]
	return found
}

func (f *File) addColumn(name string) error {
	if len(f.all) == maxColumns {
		return fmt.Errorf("there are more than %d columns", maxColumns)
	}
	name = strings.Clone(name)
	f.positions[strings.ToLower(name)] = len(f.all)
	f.all = append(f.all, &Column{Name: name, EmptyIsNull: !f.json, index: len(f.all)})
	return nil
}

// placeKey finds or makes the column of a JSON key.
func (f *File) placeKey(key []byte, position int) (int, error) {
	if position < len(f.all) && f.all[position].Name == string(key) {
		return position, nil
	}
	if i, found := f.positions[strings.ToLower(string(key))]; found {
		return i, nil
	}
	if len(key) == 0 {
		return 0, errors.New("a key is empty")
	}
	i := len(f.all)
	return i, f.addColumn(string(key))
}

func (f *File) open() io.Reader { return io.NewSectionReader(f.text, 0, f.text.Size()) }

// each calls fn for every row of data.
func (f *File) each(ctx context.Context, first bool, progress Progress, fn func(*record) error) error {
	var s source = newScanner(f.open(), f.delimiter)
	if f.json {
		s = newObjects(f)
	}
	r := new(record)
	named := len(f.header.cells) // cells that a row must have: the last ones may be nameless
	for named > 0 && strings.TrimSpace(f.header.cells[named-1]) == "" {
		named--
	}
	for read := int64(0); ; {
		if err := s.next(r); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if read != s.offset() {
			if read = s.offset(); ctx.Err() != nil {
				return context.Cause(ctx)
			}
			progress(read)
		}
		if !f.json {
			if r.line <= f.header.line || r.line == f.totalLine || r.blank() {
				continue
			}
			if named > 1 && slices.Equal(r.cells, f.header.cells) {
				if first && len(f.Notes) < 10 {
					f.note("skipped line %d, which repeats the names of the columns", r.line)
				}
				continue
			}
			if extra := (record{cells: r.cells[min(len(r.cells), len(f.all)):]}); len(r.cells) < named || !extra.blank() {
				return fmt.Errorf("line %d: the row has %s, but line %d names %s", r.line,
					english.Plural(len(r.cells), "cell", ""), f.header.line, english.Plural(named, "column", ""))
			}
			for i := 1; f.padded && i < len(r.cells); i++ {
				r.cells[i] = strings.TrimPrefix(r.cells[i], " ")
			}
		}
		if err := fn(r); err != nil {
			return err
		}
	}
}

// Read calls fn with each row's line and cells, in the order of Columns. The slice is reused.
func (f *File) Read(ctx context.Context, progress Progress, fn func(line int, row []Cell) error) error {
	row := make([]Cell, len(f.Columns))
	return f.each(ctx, false, progress, func(r *record) (err error) {
		for i, c := range f.Columns {
			if row[i] = (Cell{}); c.index >= len(r.cells) {
				continue
			}
			if err = c.convert(&row[i], r.cells[c.index], f.json && r.literal[c.index], f.json); err != nil {
				return fmt.Errorf("line %d: %w", r.line, err)
			}
		}
		return fn(r.line, row)
	})
}

var totalLabel = regexp.MustCompile(`(?i)^((grand )?totals?|sum|summe|gesamt|totale|totaal):?$`)

func mayBeTotal(r *record) bool {
	for _, cell := range r.cells {
		if cell = trim(cell); cell != "" {
			return cell[0] > '9' && strings.IndexByte("tsg", cell[0]|0x20) >= 0 && totalLabel.MatchString(cell)
		}
	}
	return false
}

// judgeTotal leaves out a last row that is labelled as a total and is one.
func (f *File) judgeTotal(ctx context.Context, last *record) error {
	value := func(cell string, style int) float64 {
		c := readNumber(trim(cell), style).cell()
		return c.Float + float64(c.Int)
	}
	f.totalLine = last.line
	sums := make([][2]float64, len(last.cells))
	err := f.each(ctx, false, func(int64) {}, func(r *record) error {
		for i, cell := range r.cells[:min(len(r.cells), len(sums))] {
			sums[i][pointDecimal] += value(cell, pointDecimal)
			sums[i][commaDecimal] += value(cell, commaDecimal)
		}
		return nil
	})
	for i, cell := range last.cells {
		for style, sum := range sums[i] {
			if total := value(cell, style); total != 0 && math.Abs(total-sum) <= 0.0051+1e-9*math.Abs(sum) {
				f.note("skipped line %d, which is the total of the rows above it", last.line)
				return err
			}
		}
	}
	f.totalLine = 0
	f.observe(last)
	return err
}
