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
	for key, value := range batch {
		if value == nil {
			delete(m, key)
		} else {
			m[key] = value
		}
	}
	return nil
}

// Cursor implements Disk.
func (m Memory) Cursor(prefix, from string) Cursor {
	var entries memoryCursor
	for key, value := range m {
		if key >= from && strings.HasPrefix(key, prefix) {
			entries = append(entries, entry{key, value})
		}
	}
	slices.SortFunc(entries, compareKeys)
	return &entries
}

type memoryCursor []entry

func (c *memoryCursor) Next() (string, []byte, bool) {
	if len(*c) == 0 {
		return "", nil, false
	}
	next := (*c)[0]
	*c = (*c)[1:]
	return next.key, next.value, true
}

func (c *memoryCursor) Close() {}
