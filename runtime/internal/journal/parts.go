package journal

import (
	"encoding/binary"

	"github.com/dgraph-io/badger/v4"
)

// Large values are stored in parts, to keep them out of Badger's value log. That log gives space
// back only after compactions, which large values alone never cause, so it would grow without end.
//
// A key holds its value's first part. A part of the full size may be followed by another.
const (
	partSize   = 256 << 10
	partPrefix = "\x00part/"
)

func partKey(key string, n int) string {
	return string(binary.BigEndian.AppendUint32([]byte(partPrefix+key), uint32(n)))
}

// countParts finds the values that have more parts than one.
func (b *Badger) countParts() {
	txn := b.db.NewTransactionAt(b.version, false)
	defer txn.Discard()
	parts := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(partPrefix)})
	defer parts.Close()
	for parts.Rewind(); parts.Valid(); parts.Next() {
		key := parts.Item().Key()
		b.extraParts[string(key[len(partPrefix):len(key)-4])]++
	}
}

// inParts cuts a batch's large values up, and removes the parts that earlier values leave over.
func (b *Badger) inParts(batch Batch) Batch {
	for i := range len(batch) {
		key, value := batch[i].Key, batch[i].Value
		had, has := b.extraParts[key], max(0, len(value)-1)/partSize
		for n := 1; n <= max(had, has); n++ {
			part := Entry{Key: partKey(key, n)}
			if n <= has {
				part.Value = value[n*partSize : min(len(value), (n+1)*partSize)]
			}
			batch = append(batch, part)
		}
		if has > 0 {
			batch[i].Value, b.extraParts[key] = value[:partSize], has
		} else if had > 0 {
			delete(b.extraParts, key)
		}
	}
	return batch
}

// whole reads a value with all its parts.
func (b *Badger) whole(txn *badger.Txn, item *badger.Item) (value []byte, ok bool) {
	key := item.Key()
	value = []byte{}
	for n := 1; item != nil; n++ {
		if err := item.Value(func(part []byte) error {
			value = append(value, part...)
			return nil
		}); err != nil {
			b.readFailed(err)
			return nil, false
		}
		if len(value) < n*partSize {
			break
		}
		item = b.find(txn, partKey(string(key), n))
	}
	return value, true
}
