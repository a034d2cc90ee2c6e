package table

import (
	"bytes"
	"encoding/hex"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"
)

const (
	// Column widths are measured on the first rows. A wider cell after that widens its column.
	sampleRows  = 1000
	sampleBytes = 1 << 20
	// A longer cell is written in full, but does not push its whole column apart.
	maxColumnWidth = 100
	gutter         = 2
)

// alignedEncoder writes columns for people to read, with numbers to the right.
type alignedEncoder struct {
	widths  []int
	textual []bool // whether the column has held anything but numbers
	held    []shown
	letters []byte // the text of the held cells
	started bool
}

// shown is a cell as people see it.
type shown struct{ start, end, width int }

func newAlignedEncoder(header []Cell) *alignedEncoder {
	e := &alignedEncoder{widths: make([]int, len(header)), textual: make([]bool, len(header))}
	e.hold(header)
	clear(e.textual)
	return e
}

func (e *alignedEncoder) row(out []byte, cells []Cell) []byte {
	e.hold(cells)
	if e.started || len(e.held) > sampleRows*len(cells) || len(e.letters) > sampleBytes {
		return e.release(out, false)
	}
	return out
}

func (e *alignedEncoder) hold(cells []Cell) {
	for i := range cells {
		c := &cells[i]
		start := len(e.letters)
		e.letters = c.appendReadable(e.letters)
		width, plain := plainWidth(e.letters[start:])
		if !plain {
			safe := oneLine.Replace(Printable(string(e.letters[start:])))
			e.letters, width = append(e.letters[:start], safe...), runewidth.StringWidth(safe)
		}
		e.held = append(e.held, shown{start, len(e.letters), width})
		e.widths[i] = max(e.widths[i], min(width, maxColumnWidth))
		e.textual[i] = e.textual[i] || c.kind != null && !c.numeric()
	}
}

func (e *alignedEncoder) release(out []byte, last bool) []byte {
	columns := len(e.widths)
	if !e.started && !last && len(e.held) == columns {
		return out // a header alone would fix widths that no row fits
	}
	for row := e.held; len(row) > 0; row = row[columns:] {
		out = e.appendLine(out, row[:columns])
		if !e.started {
			out = e.appendRule(out)
			e.started = true
		}
	}
	e.held, e.letters = e.held[:0], e.letters[:0]
	return out
}

var spaces = strings.Repeat(" ", maxColumnWidth+gutter)

func (e *alignedEncoder) appendLine(out []byte, row []shown) []byte {
	end := len(out)
	for i, cell := range row {
		padding := max(e.widths[i]-cell.width, 0)
		if !e.textual[i] {
			out, padding = append(out, spaces[:padding]...), 0
		}
		if cell.end > cell.start {
			out = append(out, e.letters[cell.start:cell.end]...)
			end = len(out)
		}
		out = append(out, spaces[:padding+gutter]...)
	}
	return append(out[:end], '\n')
}

func (e *alignedEncoder) appendRule(out []byte) []byte {
	for _, width := range e.widths {
		out = append(append(out, bytes.Repeat([]byte{'-'}, width)...), spaces[:gutter]...)
	}
	return append(out[:len(out)-gutter], '\n')
}

var oneLine = strings.NewReplacer("\n", `\n`, "\t", `\t`)

// plainWidth measures text in which every character is printable and stands by itself, as nearly all do.
func plainWidth(s []byte) (width int, plain bool) {
	for i := 0; i < len(s); {
		if ' ' <= s[i] && s[i] <= '~' {
			width, i = width+1, i+1
			continue
		}
		r, size := utf8.DecodeRune(s[i:])
		// The excluded ranges hold the scripts whose letters combine with their neighbours.
		cells := runewidth.RuneWidth(r)
		if cells == 0 || !unicode.IsLetter(r) || 0x600 <= r && r < 0x1e00 || r >= 0xa000 && (r < 0xac00 || r > 0xd7a3) {
			return 0, false
		}
		width, i = width+cells, i+size
	}
	return width, true
}

// readableDigits is as many as the sqlite3 shell shows, which hides the noise in sums.
const readableDigits = 15

func (c *Cell) appendReadable(out []byte) []byte {
	switch c.kind {
	case null:
		return out
	case text:
		return append(out, c.text...)
	case list:
		return append(out, c.commaList()...)
	case blob:
		return append(hex.AppendEncode(append(out, "x'"...), c.bytes), '\'')
	case float:
		return appendFloat(out, c.float(), readableDigits)
	case boolean:
		if c.number == 0 {
			return append(out, "no"...)
		}
		return append(out, "yes"...)
	case instant:
		return time.UnixMilli(c.number).AppendFormat(out, time.DateTime)
	case duration:
		return append(out, rounded(time.Duration(c.number)).String()...)
	case size:
		return append(out, humanize.IBytes(uint64(max(c.number, 0)))...)
	default:
		return c.appendScalar(out)
	}
}

// rounded keeps the three or so digits of a duration that a person wants.
func rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for unit < time.Second && d.Abs() >= 1000*unit {
		unit *= 10
	}
	if d.Abs() >= time.Minute {
		unit = time.Second
	}
	return d.Round(unit)
}
