package tabular

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// sampleRows is how many rows decide the delimiter and the header.
const sampleRows = 100

func sample(head string, delimiter byte) (rows []record) {
	s := newScanner(strings.NewReader(strings.ToValidUTF8(head, "?")), delimiter)
	for r := (record{}); len(rows) < sampleRows && s.next(&r) == nil; r = (record{}) {
		rows = append(rows, r)
	}
	return rows
}

// findDelimiter picks the one that gives the most rows the width of a header.
func findDelimiter(head string, usual byte) byte {
	best, bestRows, bestWidth := usual, 0, 0
	for _, delimiter := range []byte{usual, '\t', ';', ',', '|'} {
		rows := sample(head, delimiter)
		h := findHeader(rows)
		if h < 0 || len(rows[h].cells) < 2 {
			continue
		}
		width, alike := len(rows[h].cells), 0
		for _, r := range rows[h:] {
			if len(r.cells) == width {
				alike++
			}
		}
		if alike > bestRows || alike == bestRows && width > bestWidth {
			best, bestRows, bestWidth = delimiter, alike, width
		}
	}
	return best
}

// findHeader returns the index of the row of names, or -1 if all are blank. It
// passes over titles and remarks only if a row that looks like names follows them.
func findHeader(rows []record) int {
	first := slices.IndexFunc(rows, func(r record) bool { return !r.blank() })
	if first < 0 {
		return -1
	}
	var widths []int
	for _, r := range rows {
		if !r.blank() {
			widths = append(widths, r.filled())
		}
	}
	slices.Sort(widths)
	usual := widths[len(widths)*3/4]
	for i := first; i < len(rows); i++ {
		r := rows[i]
		if r.blank() || isRemark(r, rows[i+1:], usual) {
			continue
		}
		if r.filled() >= max(2, usual-1) && !slices.ContainsFunc(r.cells, isDatum) {
			return i
		}
		break
	}
	return first
}

func isRemark(r record, later []record, usualWidth int) bool {
	label, filled := strings.TrimSpace(r.cells[0]), r.filled()
	switch {
	case filled == 1:
		return label != "" || usualWidth > 2
	case filled >= usualWidth:
		return strings.HasPrefix(label, "# ") || strings.HasSuffix(label, ":")
	case strings.HasPrefix(label, "#") || strings.HasSuffix(label, ":"):
		return true
	}
	if len(later) > 1 && filled <= usualWidth/2 && later[0].filled() >= usualWidth && slices.ContainsFunc(later[1].cells, isDatum) {
		return len(r.cells) >= usualWidth // headings over groups of columns
	}
	// A short row counts only within a block that a blank row sets apart.
	end := slices.IndexFunc(later, func(r record) bool { return r.blank() || r.filled() >= usualWidth })
	return end >= 0 && later[end].blank()
}

func isDatum(cell string) bool {
	cell = strings.TrimSpace(cell)
	_, isDate := parseDate(cell)
	return isDate || readNumber(cell, pointDecimal).kind != Null || readNumber(cell, commaDecimal).kind != Null
}

// readLayout finds the delimiter and the columns of a CSV or TSV file.
func (f *File) readLayout(head string) error {
	first, _, _ := strings.Cut(strings.ReplaceAll(head, "\r", "\n"), "\n")
	declared, found := strings.CutPrefix(strings.ToLower(strings.Trim(first, `"`)), "sep=")
	if found = found && len(declared) == 1; found {
		head = head[len(first):] // its line is now blank
	}
	switch {
	case f.options.Delimiter > 0x7f || strings.ContainsRune("\"\r\n ", f.options.Delimiter):
		return fmt.Errorf("cannot use %q as the delimiter", f.options.Delimiter)
	case f.options.Delimiter != 0:
		f.delimiter = byte(f.options.Delimiter)
	case found:
		f.delimiter = declared[0]
	default:
		f.delimiter = findDelimiter(head, f.delimiter)
	}
	rows := sample(head, f.delimiter)
	h := findHeader(rows)
	if h < 0 {
		s := newScanner(strings.NewReader(head), f.delimiter)
		for {
			if err := s.next(new(record)); errors.Is(err, io.EOF) {
				return errEmpty
			} else if err != nil {
				return err
			}
		}
	}
	header := rows[h]
	if skipped := slices.IndexFunc(rows[:h], func(r record) bool { return !r.blank() }); skipped >= 0 {
		f.note("took line %d as the names of the columns, and skipped what is above it", header.line)
	}
	if !slices.ContainsFunc(header.cells, func(cell string) bool { return strings.TrimSpace(cell) != "" && !isDatum(cell) }) {
		return fmt.Errorf("line %d holds values; the file must start with a row of column names", header.line)
	}
	f.header = header
	f.padded = len(header.cells) > 1 && !slices.ContainsFunc(header.cells[1:], func(cell string) bool { return !strings.HasPrefix(cell, " ") })
	for _, cell := range header.cells {
		name := strings.TrimSpace(cell)
		if name != "" && f.has(name) {
			return fmt.Errorf("line %d: two columns are named %q", header.line, name)
		}
		if err := f.addColumn(name); err != nil {
			return fmt.Errorf("line %d: %w", header.line, err)
		}
	}
	return nil
}
