// Package table writes rows as aligned text, CSV or JSON, in constant memory.
package table

import (
	"fmt"
	"io"
)

// A Format is a value of --format.
type Format string

// The formats. The zero Format means Aligned.
const (
	Aligned Format = "table"
	CSV     Format = "csv"
	JSON    Format = "json"
)

// Style says how rows are written.
type Style struct {
	Format Format
	// Verbatim writes CSV text as it is, even if a spreadsheet would run it as a formula.
	Verbatim bool
	// Screen says that a terminal shows the output, so CSV must not hold control characters either.
	Screen bool
}

// An encoder appends a format's bytes to a buffer.
type encoder interface {
	row(out []byte, cells []Cell) []byte
	// release gives up the rows held back so far, and if last, ends the table.
	release(out []byte, last bool) []byte
}

const chunkSize = 64 << 10

// A Writer streams one table. Nothing is written until a chunk is full, or Flush or Close is
// called, so a command that fails early leaves no header behind.
type Writer struct {
	to      io.Writer
	columns int
	encoder encoder
	buffer  []byte
	err     error
}

// NewWriter starts a table with the given columns.
func NewWriter(to io.Writer, style Style, columns ...string) *Writer {
	w := &Writer{to: to, columns: len(columns)}
	header := make([]Cell, len(columns))
	for i, name := range columns {
		header[i] = Text(name)
	}
	switch style.Format {
	case CSV:
		w.encoder = csvEncoder(style)
		w.buffer = w.encoder.row(nil, header)
	case JSON:
		w.encoder = newJSONEncoder(columns)
	default:
		w.encoder = newAlignedEncoder(header)
	}
	return w
}

// Row adds a row, with a cell for each column.
func (w *Writer) Row(cells ...Cell) error {
	if len(cells) != w.columns {
		return fmt.Errorf("a row has %d cells for %d columns", len(cells), w.columns)
	}
	w.buffer = w.encoder.row(w.buffer, cells)
	if len(w.buffer) >= chunkSize {
		w.write()
	}
	return w.err
}

// Flush writes the rows so far. Call it when their source pauses.
func (w *Writer) Flush() error {
	w.buffer = w.encoder.release(w.buffer, false)
	w.write()
	return w.err
}

// Close ends the table. Leave it out after a failure: JSON that was cut short then does not parse.
func (w *Writer) Close() error {
	w.buffer = w.encoder.release(w.buffer, true)
	w.write()
	return w.err
}

func (w *Writer) write() {
	if w.err == nil && len(w.buffer) > 0 {
		_, w.err = w.to.Write(w.buffer)
	}
	w.buffer = w.buffer[:0]
}
