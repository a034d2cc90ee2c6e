package share

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
)

// AppendRank appends bytes that compare as SQLite compares v under a collation: values that SQLite
// holds equal, such as 1 and 1.0, get the same bytes. No rank is a prefix of another.
func AppendRank(b []byte, v sitedb.Value, collation string) []byte {
	switch v.Kind() {
	case sitedb.KindInt:
		// A big integer ranks as the nearest double, and then by how far it is from that.
		n := v.Int()
		f := float64(n)
		if f >= 1<<63 {
			return appendNumber(b, f, n-math.MaxInt64-1)
		}
		return appendNumber(b, f, n-int64(f))
	case sitedb.KindFloat:
		return appendNumber(b, v.Float(), 0)
	case sitedb.KindText:
		text, start := v.Text(), len(b)
		if collation == "RTRIM" {
			text = strings.TrimRight(text, " ")
		}
		b = appendBytes(append(b, 2), text)
		for i := start; collation == "NOCASE" && i < len(b); i++ {
			if 'A' <= b[i] && b[i] <= 'Z' { // By the byte, as text need not be UTF-8.
				b[i] += 'a' - 'A'
			}
		}
		return b
	case sitedb.KindBlob:
		return appendBytes(append(b, 3), v.Text())
	}
	return append(b, 0)
}

func appendNumber(b []byte, f float64, excess int64) []byte {
	bits := math.Float64bits(f) | 1<<63
	if f < 0 {
		bits = ^math.Float64bits(f)
	}
	b = binary.BigEndian.AppendUint64(append(b, 1), bits)
	if math.Abs(f) < 1<<53 {
		return b
	}
	return binary.BigEndian.AppendUint16(b, uint16(excess+1<<15))
}

func appendBytes(b []byte, s string) []byte {
	return append(append(b, strings.ReplaceAll(s, "\x00", "\x00\x01")...), 0, 0)
}
