package query

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/runtime/sitedb"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/vm"
)

// fleetQuery is fleet.query(sql, ...) and fleet.query{sql, ..., option = value}:
// the rows, and with partial = true the names of the sites that they lack.
//
// The manager is an agent of its own, at this host or its relay, so the caller's
// mail is not touched and the query does not depend on the caller's home. If the
// step is run again, so is the query.
func (s *Service) fleetQuery(step *runtime.Step, c *vm.Call) error {
	request, err := luaRequest(c)
	if err != nil {
		return err
	}
	sink := luaRows{step.RowList("aggregate it in SQL, or read it in parts"), request.SQL}
	var outcome Outcome
	if err := step.Block(func(ctx context.Context) (err error) {
		outcome, err = s.Query(ctx, request, sink)
		return err
	}); err != nil {
		return err
	}
	if !request.Partial {
		return c.Return(sink.Value())
	}
	return c.Return(sink.Value(), luaList(outcome.Missing.sites()))
}

func luaRequest(c *vm.Call) (r Request, err error) {
	args := c.Args()
	if table, ok := c.Arg(1).AsTable(); ok {
		if args, err = r.readTable(table); err != nil {
			return r, err
		}
	}
	if len(args) == 0 || args[0].TypeName() != "string" {
		return r, errors.New("fleet.query needs SQL: fleet.query(sql, ...) or fleet.query{sql, ..., partial = true}")
	}
	r.SQL, _ = args[0].AsString()
	r.Params, err = runtime.SQLArgs(args[1:])
	return r, err
}

// readTable sets the options, and gives the table's list part, in which nil is NULL.
func (r *Request) readTable(table *vm.Table) (args []vm.Value, err error) {
	for key, value := range table.All() {
		if position, ok := key.AsNumber(); ok && position >= 1 && position <= sitedb.MaxParams+1 && position == float64(int(position)) {
			args = append(args, make([]vm.Value, max(int(position)-len(args), 0))...)
			args[int(position)-1] = value
			continue
		}
		switch name := key.String(); name {
		case "timeout":
			r.Timeout, err = luaDuration(name, value)
		case "max_age":
			r.MaxAge, err = luaDuration(name, value)
		case "partial":
			r.Partial = value.Truthy()
		case "across_hosts":
			r.AcrossHosts = value.Truthy()
		case "each":
			r.Each = value.Truthy()
		case "on":
			r.On = value.String()
		default:
			err = fmt.Errorf("fleet.query has no option %q%s", name,
				transport.Suggest(name, []string{"timeout", "max_age", "partial", "across_hosts", "each", "on"}))
		}
		if err != nil {
			return nil, err
		}
	}
	return args, nil
}

func luaDuration(option string, value vm.Value) (time.Duration, error) {
	seconds, ok := value.AsNumber()
	if !ok || !(seconds > 0) {
		return 0, fmt.Errorf("the option %s is a number of seconds, above zero", option)
	}
	return time.Duration(min(seconds, detachedTimeout.Seconds()) * float64(time.Second)), nil
}

// luaRows is a Sink that makes a list of rows keyed by column name.
type luaRows struct {
	*runtime.RowList
	sql string
}

func (l luaRows) Columns(names []string) error {
	return l.RowList.Columns(sitedb.NamesAsWritten(l.sql, names))
}

func (luaRows) Flush() error { return nil }
