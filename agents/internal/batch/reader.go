package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// Source is what a Reader reads from, such as a bufio.Reader or a bytes.Reader.
type Source interface {
	io.Reader
	io.ByteReader
}

// Reader reads one batch, and nothing that follows it. The checksum comes
// last, so rows are sure only once Next has returned false and Err nil.
type Reader struct {
	from    Source
	columns int
	crc     uint32
	err     error
	ended   bool

	values     []sitedb.Value // the chunk, row by row
	rows, next int
	column     column
	body       []byte
	plain      []byte
}

// NewReader reads the head of a batch.
func NewReader(from Source) (*Reader, error) {
	r := &Reader{from: from}
	if head := r.read(2); r.err == nil && head[0] != magic {
		return nil, errCorrupt
	} else if r.err == nil && head[1] != version {
		return nil, fmt.Errorf("a batch of rows has format %d, and this hostd reads format %d; run the same version on every host", head[1], version)
	}
	if r.columns = r.number(maxColumns); r.err != nil {
		return nil, r.err
	}
	return r, nil
}

// Columns returns the length of each row.
func (r *Reader) Columns() int { return r.columns }

// Next moves to the next row.
func (r *Reader) Next() bool {
	if r.next == r.rows && !r.readChunk(true) {
		return false
	}
	r.next++
	return true
}

// Row returns the current row. The slice is reused, but its values may be kept.
func (r *Reader) Row() []sitedb.Value {
	end := r.next * r.columns
	return r.values[end-r.columns : end : end]
}

// Err returns what stopped Next, if it was not the end of the batch.
func (r *Reader) Err() error { return r.err }

// Skip passes over the rest of the batch without decoding it.
func (r *Reader) Skip() error {
	for r.readChunk(false) {
	}
	return r.err
}

func (r *Reader) readChunk(decode bool) bool {
	r.rows, r.next = 0, 0
	if r.ended || r.err != nil {
		return false
	}
	rows := r.number(chunkRows(r.columns))
	if rows == 0 {
		r.ended = true
		want := r.crc
		if got := r.read(4); r.err == nil && binary.LittleEndian.Uint32(got) != want {
			r.err = errCorrupt
		}
		return false
	}
	size := r.number(maxChunk)
	packed := r.number(size)
	stored := size
	if packed > 0 {
		stored = packed
	}
	plain := r.read(stored)
	if r.err != nil || !decode {
		return r.err == nil
	}
	if packed > 0 {
		plain = r.unpack(plain, size)
	}
	chunk := cursor{rest: plain, bad: len(plain) != size}
	r.values = slices.Grow(r.values[:0], rows*r.columns)[:rows*r.columns]
	for i := 0; i < r.columns && !chunk.bad; i++ {
		r.column.read(&chunk, r.values[i:], rows, r.columns)
	}
	if chunk.bad || len(chunk.rest) > 0 {
		r.err = errCorrupt
		return false
	}
	r.rows = rows
	return true
}

func (r *Reader) unpack(packed []byte, size int) []byte {
	// A zstd block takes four bytes at least, and gives 128 KiB at most.
	if size > len(packed)<<15 {
		return nil
	}
	var err error
	if r.plain, err = decompressor().DecodeAll(packed, slices.Grow(r.plain[:0], size)); err != nil {
		return nil
	}
	return r.plain
}

// read takes memory only as the bytes arrive.
func (r *Reader) read(n int) []byte {
	const stride = 1 << 20
	for r.body = r.body[:0]; len(r.body) < n && r.err == nil; {
		have := len(r.body)
		step := min(n-have, stride)
		r.body = slices.Grow(r.body, step)[:have+step]
		_, err := io.ReadFull(r.from, r.body[have:])
		r.fail(err)
	}
	r.crc = crc32.Update(r.crc, castagnoli, r.body)
	return r.body
}

func (r *Reader) number(limit int) int {
	if r.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(r.from)
	if r.fail(err); r.err == nil && n > uint64(limit) {
		r.err = errCorrupt
	}
	if r.err != nil {
		return 0
	}
	r.body = binary.AppendUvarint(r.body[:0], n)
	r.crc = crc32.Update(r.crc, castagnoli, r.body)
	return int(n)
}

func (r *Reader) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		r.err = fmt.Errorf("reading a batch of rows: %w", err)
	}
}
