package journal

import (
	"slices"
	"strings"
)

// Memory is a Disk for simulations. It is not safe for concurrent use.
type Memory map[string][]byte

// Get implements Disk.
func (m Memory) Get(key string) ([]byte, bool) {
	value, ok := m[key]
	return value, ok
}

// Write implements Disk.
func (m Memory) Write(batch Batch) error {
	for _, e := range batch {
		if e.Value == nil {
			delete(m, e.Key)
		} else {
			m[e.Key] = e.Value
		}
	}
	return nil
}

// Cursor implements Disk.
func (m Memory) Cursor(prefix, from string) Cursor {
	var entries memoryCursor
	for key, value := range m {
		if key >= from && strings.HasPrefix(key, prefix) {
			entries = append(entries, Entry{key, value})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return &entries
}

type memoryCursor []Entry

func (c *memoryCursor) Next() (string, []byte, bool) {
	if len(*c) == 0 {
		return "", nil, false
	}
	next := (*c)[0]
	*c = (*c)[1:]
	return next.Key, next.Value, true
}

func (c *memoryCursor) Close() {}
