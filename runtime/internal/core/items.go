package core

import (
	"encoding/binary"
	"iter"
)

// Printed lines and mailed values are gathered as items: each is its length, as a varint, and its bytes.

func appendItem[T string | []byte](list []byte, item T) []byte {
	return append(binary.AppendUvarint(list, uint64(len(item))), item...)
}

// cutItem returns nil at the end of the list, and for one that is malformed.
func cutItem(list []byte) (item, rest []byte) {
	size, n := binary.Uvarint(list)
	if n <= 0 || size > uint64(len(list)-n) {
		return nil, nil
	}
	return list[n : n+int(size)], list[n+int(size):]
}

func items(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for item, rest := cutItem(list); item != nil && yield(item); item, rest = cutItem(rest) {
		}
	}
}
