// Package batch is the form in which rows travel and are stored: immutable,
// compressed, and read and written as a stream in bounded memory.
//
//	batch  = 'B' version columns chunk* 0 crc
//	chunk  = rows size packed bytes      bytes are zstd if packed > 0, else plain
//	plain  = column*
//	column = kinds integers? floats? strings?
//
// Numbers are uvarints, and crc is the CRC-32C of all before it. kinds is one
// sitedb.Kind for the whole column, or 0xFF and then one per row. The sections
// hold the column's values of each kind, in row order; column.go describes them.
package batch

import (
	"bytes"
	"errors"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

const (
	magic   = 'B'
	version = 1

	maxColumns = 1 << 15
	// A chunk is cut when it reaches either of these.
	chunkValues = 1 << 15
	chunkText   = 1 << 19
	// maxChunk leaves room for a row as long as SQLite allows.
	maxChunk = 1 << 30
	// Below this size compression saves less than it costs.
	minCompressed = 200
)

var (
	errCorrupt = errors.New("a batch of rows is corrupt")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// The options are constants, and valid, so neither constructor can fail.
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(1<<20))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxChunk), zstd.WithDecodeAllCapLimit(true))
		return d
	})
)

// Encode makes a batch of rows, each of which has that many columns.
func Encode(columns int, rows [][]sitedb.Value) []byte {
	var b bytes.Buffer
	w := NewWriter(&b, columns)
	for _, row := range rows {
		_ = w.Write(row) // Close reports it
	}
	if err := w.Close(); err != nil {
		panic(err)
	}
	return b.Bytes()
}

// Decode returns the rows of the batch that b holds.
func Decode(b []byte) (rows [][]sitedb.Value, err error) {
	source := bytes.NewReader(b)
	r, err := NewReader(source)
	if err != nil {
		return nil, err
	}
	for r.Next() {
		rows = append(rows, append([]sitedb.Value(nil), r.Row()...))
	}
	if r.Err() == nil && source.Len() > 0 {
		return nil, errCorrupt
	}
	return rows, r.Err()
}
