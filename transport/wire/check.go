package wire

import (
	"errors"
	"fmt"

	code "github.com/vmihailenco/msgpack/v5/msgpcode"
)

const maxDepth = 128

var errTruncated = errors.New("it ends too soon")

// check proves that data is exactly one value, whose lengths are all backed by
// bytes and whose depth is bounded. msgpack itself believes any length it reads
// and recurses without limit.
func check(data []byte) error {
	var outer [maxDepth]uint32 // values still due in each enclosing container
	depth, due := 0, uint32(1)
	for {
		for due == 0 {
			if depth == 0 {
				if len(data) > 0 {
					return fmt.Errorf("%d bytes follow it", len(data))
				}
				return nil
			}
			depth--
			due = outer[depth]
		}
		due--
		size, children, err := measure(data)
		if err != nil {
			return err
		}
		if size+children > uint64(len(data)) {
			return errTruncated
		}
		data = data[size:]
		if children > 0 {
			if depth == maxDepth {
				return fmt.Errorf("it nests more than %d deep", maxDepth)
			}
			outer[depth], due = due, uint32(children)
			depth++
		}
	}
}

// measure returns the size of the token that starts data, and how many values
// it contains.
func measure(data []byte) (size, children uint64, err error) {
	if len(data) == 0 {
		return 0, 0, errTruncated
	}
	switch c := data[0]; {
	case code.IsFixedNum(c), c == code.Nil, c == code.False, c == code.True:
		return 1, 0, nil
	case code.IsFixedString(c):
		return 1 + uint64(c&code.FixedStrMask), 0, nil
	case code.IsFixedArray(c):
		return 1, uint64(c & code.FixedArrayMask), nil
	case code.IsFixedMap(c):
		return 1, 2 * uint64(c&code.FixedMapMask), nil
	case c >= code.Uint8 && c <= code.Int64:
		return 1 + 1<<((c-code.Uint8)%4), 0, nil
	case c == code.Float, c == code.Double:
		return 1 + 4<<(c-code.Float), 0, nil
	case code.IsFixedExt(c):
		return 2 + 1<<(c-code.FixExt1), 0, nil
	case c >= code.Str8 && c <= code.Str32:
		head, n := length(data, 1<<(c-code.Str8))
		return head + n, 0, nil
	case code.IsBin(c):
		head, n := length(data, 1<<(c-code.Bin8))
		return head + n, 0, nil
	case c >= code.Ext8 && c <= code.Ext32:
		head, n := length(data, 1<<(c-code.Ext8))
		return head + 1 + n, 0, nil
	case c == code.Array16, c == code.Array32:
		head, n := length(data, 2<<(c-code.Array16))
		return head, n, nil
	case c == code.Map16, c == code.Map32:
		head, n := length(data, 2<<(c-code.Map16))
		return head, 2 * n, nil
	default:
		return 0, 0, fmt.Errorf("no value starts with %#x", c)
	}
}

// length reads the big-endian count that follows a code. If data is short, head
// alone exceeds it.
func length(data []byte, width int) (head, n uint64) {
	for _, b := range data[1:min(1+width, len(data))] {
		n = n<<8 | uint64(b)
	}
	return uint64(1 + width), n
}
