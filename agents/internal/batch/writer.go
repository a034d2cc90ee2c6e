package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Writer writes one batch. After an error every call returns it.
type Writer struct {
	to      io.Writer
	columns []column
	rows    int64
	held    int // rows of the chunk being gathered
	text    int // and the bytes of their texts and blobs
	crc     uint32
	err     error

	out, plain, packed []byte
}

// NewWriter starts a batch whose rows have that many columns.
func NewWriter(w io.Writer, columns int) *Writer {
	writer := &Writer{to: w, columns: make([]column, columns)}
	writer.out = binary.AppendUvarint(append(make([]byte, 0, 64), magic, version), uint64(columns))
	if columns > maxColumns {
		writer.err = fmt.Errorf("a row has %d columns; the limit is %d", columns, maxColumns)
	}
	return writer
}

// Write adds a row, and keeps no reference to it.
func (w *Writer) Write(row []sitedb.Value) error {
	if w.err == nil && len(row) != len(w.columns) {
		w.err = fmt.Errorf("a row of %d values in a batch of %d columns", len(row), len(w.columns))
	}
	if w.err != nil {
		return w.err
	}
	for i, v := range row {
		c := &w.columns[i]
		w.text -= len(c.text)
		c.add(v)
		w.text += len(c.text)
	}
	w.rows++
	if w.held++; w.held >= chunkRows(len(row)) || w.text >= chunkText {
		return w.Flush()
	}
	return nil
}

func chunkRows(columns int) int { return chunkValues / max(columns, 1) }

// Rows returns how many rows have been added.
func (w *Writer) Rows() int64 { return w.rows }

// Flush writes out the rows that are held back to fill a chunk.
func (w *Writer) Flush() error {
	w.cutChunk()
	return w.send()
}

// Close ends the batch. It does not close the underlying writer.
func (w *Writer) Close() error {
	w.cutChunk()
	w.out = append(w.out, 0)
	w.out = binary.LittleEndian.AppendUint32(w.out, crc32.Update(w.crc, castagnoli, w.out))
	return w.send()
}

func (w *Writer) cutChunk() {
	if w.held == 0 || w.err != nil {
		return
	}
	w.plain = w.plain[:0]
	for i := range w.columns {
		w.plain = w.columns[i].appendTo(w.plain)
		w.columns[i].reset()
	}
	if len(w.plain) > maxChunk {
		w.err = fmt.Errorf("a row takes %d bytes; the limit is %d", len(w.plain), maxChunk)
		return
	}
	body, packed := w.plain, 0
	if len(w.plain) >= minCompressed {
		if w.packed = compressor().EncodeAll(w.plain, w.packed[:0]); len(w.packed) < len(w.plain) {
			body, packed = w.packed, len(w.packed)
		}
	}
	for _, n := range [...]int{w.held, len(w.plain), packed} {
		w.out = binary.AppendUvarint(w.out, uint64(n))
	}
	w.out = append(w.out, body...)
	w.held, w.text = 0, 0
}

func (w *Writer) send() error {
	if w.err == nil && len(w.out) > 0 {
		w.crc = crc32.Update(w.crc, castagnoli, w.out)
		_, w.err = w.to.Write(w.out)
		w.out = w.out[:0]
	}
	return w.err
}
