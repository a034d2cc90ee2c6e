package runtime

import (
	"fmt"
	"math"
	"slices"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

// SQLArgs converts Lua values to SQL parameters: nil is NULL, a boolean is 1 or 0, and a whole number an INTEGER.
func SQLArgs(values []vm.Value) ([]sitedb.Value, error) {
	args := make([]sitedb.Value, len(values))
	for i, value := range values {
		if text, ok := value.AsString(); ok {
			args[i] = sitedb.Text(text)
		} else if n, ok := value.AsNumber(); ok && n == math.Trunc(n) && math.Abs(n) < 1<<63 {
			args[i] = sitedb.Int(int64(n))
		} else if ok {
			args[i] = sitedb.Float(n)
		} else if truth, ok := value.AsBool(); ok && truth {
			args[i] = sitedb.Int(1)
		} else if ok {
			args[i] = sitedb.Int(0)
		} else if !value.IsNil() {
			return nil, fmt.Errorf("parameter %d is a %s; SQL takes nil, booleans, numbers and strings", i+1, value.TypeName())
		}
	}
	return args, nil
}

func luaValue(value sitedb.Value) vm.Value {
	switch value.Kind() {
	case sitedb.KindInt:
		return vm.Integer(value.Int())
	case sitedb.KindFloat:
		return vm.Number(value.Float())
	case sitedb.KindText, sitedb.KindBlob:
		return vm.String(value.Text())
	}
	return vm.Nil
}

// columnKeys lists the names of a result's columns, unless a row would lose one by being keyed by name.
func columnKeys(columns []string) (*vm.Table, error) {
	for i, name := range columns {
		if slices.Contains(columns[:i], name) {
			return nil, fmt.Errorf("the result has two columns named %q; rename one with AS", name)
		}
	}
	keys, _ := stringList(columns).AsTable()
	return keys, nil
}

// A RowList gathers a result for Lua, as a list of tables keyed by column name. It may take as
// much as limits.agent_memory, which the machine itself can apply only once the list is whole.
type RowList struct {
	keys, rows *vm.Table
	size, most Size
	hint       string
}

// RowList makes an empty one. The hint says what to do about a result that is too large.
func (s *Step) RowList(hint string) *RowList {
	return &RowList{rows: vm.NewTable(0, 0), most: s.host.config.Limits.AgentMemory, hint: hint}
}

// Columns comes before the rows.
func (l *RowList) Columns(names []string) (err error) {
	l.keys, err = columnKeys(names)
	return err
}

// Row adds one.
func (l *RowList) Row(values []sitedb.Value) error {
	const rowCost, valueCost = 112, 32 // as the machine will count them
	row := vm.NewTable(0, len(values))
	for i, value := range values {
		row.Set(l.keys.Index(i+1), luaValue(value))
		l.size += valueCost + Size(len(value.Text()))
	}
	if l.size += rowCost; l.size > l.most {
		return resultTooLarge(l.most, l.hint)
	}
	l.rows.Append(row.Value())
	return nil
}

// Value is the list.
func (l *RowList) Value() vm.Value { return l.rows.Value() }

func resultTooLarge(limit Size, hint string) error {
	return fmt.Errorf("the result is larger than limits.agent_memory, which is %s; %s", limit, hint)
}
