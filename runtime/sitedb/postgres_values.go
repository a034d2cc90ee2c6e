package sitedb

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sojourn-agents/sojourn/runtime/sitedb/internal/pushdown"
)

var postgresTypes = map[uint32]pushdown.Type{
	pgtype.Int2OID: pushdown.Integer, pgtype.Int4OID: pushdown.Integer, pgtype.Int8OID: pushdown.Integer,
	pgtype.BoolOID:   pushdown.Boolean,
	pgtype.Float4OID: pushdown.Float4, pgtype.Float8OID: pushdown.Float8, pgtype.NumericOID: pushdown.Numeric,
	pgtype.TextOID: pushdown.Text, pgtype.VarcharOID: pushdown.Text, pgtype.BPCharOID: pushdown.Padded,
	pgtype.DateOID: pushdown.Date, pgtype.TimestampOID: pushdown.Timestamp, pgtype.TimestamptzOID: pushdown.TimestampTZ,
	pgtype.UUIDOID: pushdown.UUID, pgtype.ByteaOID: pushdown.Bytes,
}

func affinityOfPostgres(t pushdown.Type) Affinity {
	switch t {
	case pushdown.Integer, pushdown.Boolean:
		return AffinityInteger
	case pushdown.Float4, pushdown.Float8:
		return AffinityReal
	case pushdown.Numeric:
		return AffinityNumeric
	case pushdown.Bytes:
		return AffinityBlob
	}
	return AffinityText
}

var errInexact = errors.New("has no exact equivalent in SQLite; expose it through a view that rounds it or casts it to text")

// fromPostgres converts a value from the server's text format.
func fromPostgres(t pushdown.Type, text []byte) (Value, error) {
	if text == nil {
		return Value{}, nil
	}
	switch t {
	case pushdown.Integer:
		n, err := strconv.ParseInt(string(text), 10, 64)
		return Int(n), err
	case pushdown.Boolean:
		if string(text) == "t" {
			return Int(1), nil
		}
		return Int(0), nil
	case pushdown.Float4, pushdown.Float8:
		f, err := strconv.ParseFloat(string(text), 64)
		if math.IsNaN(f) {
			err = errInexact
		}
		return Float(f), err
	case pushdown.Numeric:
		return fromNumeric(text)
	case pushdown.Padded:
		text = bytes.TrimRight(text, " ")
	case pushdown.Date, pushdown.Timestamp, pushdown.TimestampTZ:
		// Other years would sort wrongly as text.
		if !bytes.HasSuffix(text, []byte("infinity")) && (bytes.IndexByte(text, '-') != 4 || bytes.HasSuffix(text, []byte("BC"))) {
			return Value{}, errInexact
		}
		text = bytes.TrimSuffix(text, []byte("+00"))
	case pushdown.Bytes:
		b, err := hex.AppendDecode(nil, bytes.TrimPrefix(text, []byte(`\x`)))
		return Blob(b), err
	}
	return Text(string(text)), nil
}

func fromNumeric(text []byte) (Value, error) {
	if bytes.IndexByte(text, '.') >= 0 {
		text = bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
	}
	if bytes.IndexByte(text, '.') < 0 {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return Int(n), nil
		}
	}
	const alwaysExact = 15 // digits
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil || math.IsNaN(f) || len(text) > alwaysExact && strconv.FormatFloat(f, 'f', -1, 64) != string(text) {
		return Value{}, errInexact
	}
	return Float(f), nil
}

// appendPostgres adds v in the server's text format.
func appendPostgres(b []byte, v Value) []byte {
	switch v.kind {
	case KindInt:
		return strconv.AppendInt(b, v.Int(), 10)
	case KindFloat:
		if math.IsInf(v.Float(), 0) {
			return append(b, strings.Replace(v.Literal(), "9e999", "Infinity", 1)...)
		}
		return append(b, strings.TrimSuffix(v.Literal(), ".0")...)
	case KindBlob:
		return hex.AppendEncode(append(b, `\x`...), v.Blob())
	}
	return append(b, v.bytes...)
}

// postgresParameters sends values untyped, so that the server parses each as the
// type that it needs and refuses 1.5 for an integer, where a cast would round.
func postgresParameters(args []Value) (values [][]byte, types []uint32) {
	values, types = make([][]byte, len(args)), make([]uint32, len(args))
	for i, v := range args {
		if !v.IsNull() {
			values[i] = appendPostgres([]byte{}, v)
		}
		if v.kind == KindBlob {
			types[i] = pgtype.ByteaOID
		}
	}
	return values, types
}

var copyEscapes = strings.NewReplacer("\\", `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

// appendCopyRow adds a line of COPY's text format.
func appendCopyRow(b []byte, row []Value) []byte {
	for i, v := range row {
		if i > 0 {
			b = append(b, '\t')
		}
		switch v.kind {
		case KindNull:
			b = append(b, `\N`...)
		case KindText:
			b = append(b, copyEscapes.Replace(v.bytes)...)
		case KindBlob:
			b = appendPostgres(append(b, '\\'), v)
		default:
			b = appendPostgres(b, v)
		}
	}
	return append(b, '\n')
}

// postgresCursor streams one result.
type postgresCursor struct {
	tx     *postgresTx
	result *pgconn.ResultReader
	names  []string
	types  []pushdown.Type
	row    []Value
	tag    pgconn.CommandTag

	// lenient gives a value that would not convert exactly as its text, for display.
	lenient bool
}

func (c *postgresCursor) columns() []string { return c.names }

func (c *postgresCursor) next() (bool, error) {
	if !c.result.NextRow() {
		return false, nil
	}
	c.row = c.row[:0]
	for i, text := range c.result.Values() {
		v, err := fromPostgres(c.types[i], text)
		if err != nil && c.lenient {
			v = Text(string(text))
		} else if err != nil {
			return false, fmt.Errorf("column %s: %.60s %w", c.names[i], text, err)
		}
		c.row = append(c.row, v)
	}
	return true, nil
}

func (c *postgresCursor) read(row []Value) []Value { return append(row, c.row...) }

func (c *postgresCursor) close() (err error) {
	c.tag, err = c.result.Close()
	return c.tx.explain(err)
}
