package agents_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sojourn-agents/sojourn/agents"
	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

// A program embeds a host, gives agents a function, launches a script and runs a query.
// With runtime.Open in place of OpenLocal, the host is a member of a fleet.
func Example() {
	weigh := func(_ *runtime.Step, c *vm.Call) error { return c.Return(vm.Number(1.25)) }
	builtin := agents.New(agents.Config{})
	host, err := runtime.OpenLocal(builtin, runtime.Funcs{"scale.weigh": weigh})
	must(err)
	defer func() { must(host.Close()) }()

	ctx := context.Background()
	id, err := host.Launch(ctx, runtime.Launch{Script: runtime.Script{Source: `
		db.exec("CREATE TABLE parcels (kg REAL)")
		return db.exec("INSERT INTO parcels VALUES (?), (?)", scale.weigh(), scale.weigh())`}})
	must(err)
	results, err := host.Wait(ctx, id)
	must(err)

	var rows query.Rows
	_, err = builtin.Queries.Query(ctx, query.Request{SQL: "SELECT sum(kg) FROM parcels"}, &rows)
	must(err)
	fmt.Println(results[0], "parcels weigh", rows.Values[0][0].Float())
	// Output: 2 parcels weigh 2.5
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
