package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/vm"
)

// noOptions is shared, and never written.
var noOptions = vm.NewTable(0, 0)

// OptionsAt returns the optional table at argument i, and refuses a misspelt key.
func OptionsAt(c *vm.Call, i int, known ...string) (*vm.Table, error) {
	if c.Arg(i).IsNil() {
		return noOptions, nil
	}
	options, err := c.Table(i)
	if err != nil {
		return nil, err
	}
	for key := range options.All() {
		if !slices.Contains(known, key.String()) {
			return nil, fmt.Errorf("unknown option %.40q; the options are: %s", key.String(), strings.Join(known, ", "))
		}
	}
	return options, nil
}
