package compile

import (
	"fmt"
	"slices"

	"github.com/yuin/gopher-lua/ast"

	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
)

const (
	listBatch = 50
	// Beyond this many registers, nested constructors store each value as they go.
	crowded = 120
)

// table compiles a constructor. Its leading named fields, or else its first batch of items,
// are evaluated first, so that the table is made at its right size by one instruction.
func (f *function) table(e *ast.TableExpr, to int) {
	f.release(to)
	table, fields := f.free, e.Fields
	batch := max(1, min(listBatch, crowded-f.free))
	keys, items := recordKeys(fields, min(batch, bc.MaxRecord)), leadingItems(fields, batch)
	whole := len(keys)+len(items) == len(fields)
	made := table
	if whole {
		made = to
	}
	op, count, record := bc.NewList, 0, int32(0)
	if len(keys) > 0 {
		for i, key := range keys {
			f.named(key, fields[i].Value, f.reserve(1))
		}
		op, record = bc.NewRecord, f.record(keys)
	} else {
		count = f.items(items, whole)
	}
	if f.free == table {
		f.reserve(1)
	}
	f.opD(op, made, table, count, record)
	f.keep(table, 1)
	f.fill(table, fields[len(keys)+len(items):], len(items), batch)
	f.move(to, made)
}

// fill adds the remaining fields to a table that has stored items already.
func (f *function) fill(table int, fields []*ast.Field, stored, batch int) {
	for len(fields) > 0 {
		if items := leadingItems(fields, batch); len(items) > 0 {
			fields = fields[len(items):]
			f.opD(bc.SetList, table, table+1, f.items(items, len(fields) == 0), int32(stored))
			stored += len(items)
		} else {
			p := f.field(table, fields[0].Key, func(e ast.Expr) int { return f.operand(e, noRegister) })
			value := f.reserve(1)
			f.named(nameOf(fields[0].Key), fields[0].Value, value)
			f.store(p, value)
			fields = fields[1:]
		}
		f.free = table + 1
	}
}

// items pushes values. Only the last of a constructor may yield several.
func (f *function) items(values []ast.Expr, last bool) int {
	if last {
		return f.list(values)
	}
	for _, e := range values {
		f.push(e)
	}
	return len(values)
}

func leadingItems(fields []*ast.Field, limit int) (items []ast.Expr) {
	for _, field := range fields {
		if field.Key != nil || len(items) == limit {
			break
		}
		items = append(items, field.Value)
	}
	return items
}

func recordKeys(fields []*ast.Field, limit int) (keys []string) {
	for _, field := range fields {
		key, ok := field.Key.(*ast.StringExpr)
		if !ok || len(keys) == limit || len(key.Value) > bc.MaxRecordKey || slices.Contains(keys, key.Value) {
			break
		}
		keys = append(keys, key.Value)
	}
	return keys
}

func (f *function) record(keys []string) int32 {
	id := fmt.Sprintf("%q", keys)
	index, ok := f.records[id]
	if !ok {
		index = int32(len(f.chunk.Records))
		f.records[id] = index
		f.chunk.Records = append(f.chunk.Records, keys)
	}
	return index
}
