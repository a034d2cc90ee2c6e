package runtime

import (
	"fmt"
	"math"
	"strconv"

	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/vm"
)

// maxExact is the largest magnitude up to which a Lua number holds every integer.
const maxExact = 1 << 53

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

// LuaRow converts a row to a table keyed by column name. NULL is nil, and an integer beyond 2^53 its decimal string.
func LuaRow(columns []string, row []sitedb.Value) vm.Value {
	table := vm.NewTable(0, len(columns))
	for i, value := range row {
		switch value.Kind() {
		case sitedb.KindInt:
			if n := value.Int(); -maxExact <= n && n <= maxExact {
				table.SetField(columns[i], vm.Number(float64(n)))
			} else {
				table.SetField(columns[i], vm.String(strconv.FormatInt(n, 10)))
			}
		case sitedb.KindFloat:
			table.SetField(columns[i], vm.Number(value.Float()))
		case sitedb.KindText, sitedb.KindBlob:
			table.SetField(columns[i], vm.String(value.Text()))
		}
	}
	return table.Value()
}

// CheckColumns refuses a result whose rows would lose a column by being keyed by name.
func CheckColumns(columns []string) error {
	seen := make(map[string]bool, len(columns))
	for _, name := range columns {
		if seen[name] {
			return fmt.Errorf("the result has two columns named %q; rename one with AS", name)
		}
		seen[name] = true
	}
	return nil
}
