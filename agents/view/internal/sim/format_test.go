package sim

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sojourn-agents/sojourn/agents/view/internal/ticket"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func golden(t *testing.T, name string, now func() []byte) []byte {
	path := filepath.Join("testdata", name)
	if *update {
		check(os.WriteFile(path, now(), 0o644))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// goldenWorld has one view with every kind of measure, and hosts with nothing random about them.
func goldenWorld(t *testing.T) (*world, *warehouse) {
	w := newWorld(t, 0)
	w.rand = rand.New(rand.NewPCG(1, 1))
	for _, house := range w.warehouses {
		for len(house.views) > 0 {
			house.drop()
		}
	}
	w.warehouses[0].create(views[3])
	w.warehouses[0].create(views[4])
	return w, w.warehouses[0]
}

func TestMessagesKeepTheirFormat(t *testing.T) {
	w, house := goldenWorld(t)
	_, specs, err := house.views[1].plan.Branches(w.holders)
	check(err)
	id, v := house.views[1].plan.Shapes[0].Join, ticket.Version{N: 3, Nonce: 4}
	messages := func() []byte {
		return slices.Concat(wire.Marshal(ticket.Notice{
			Answer: true, Probe: 5, Void: []ticket.ID{6}, Holds: []ticket.Hold{{Join: id, Spec: specs["hq"][id], Versions: []ticket.Version{v}}},
			Tickets: []ticket.Ticket{{ID: 7, Join: id, Sites: []string{"hq"}, At: []ticket.Version{{}}, To: v}},
		}), wire.Marshal(ticket.Report{
			Announcement: &ticket.Announcement{Version: v, Probe: 5, Trouble: "t", Joins: []ticket.Status{{Join: id, Changed: 2, Rows: 1, Problem: "p", Lacks: []ticket.Version{v}}}},
			Failures:     []ticket.Failure{{Ticket: 7, Reason: "r", InSQL: true}},
		}))
	}
	if !bytes.Equal(messages(), golden(t, fmt.Sprint("messages.v", ticket.Format), messages)) {
		t.Error("the messages have changed, so ticket.Format must")
	}
}

// The stored files are the sites' databases and shadows, and the warehouse's states, after a sync.
// Hosts that start from them must carry on by tickets, without filling any branch again.
func TestStoredFilesCarryOn(t *testing.T) {
	stored := golden(t, "files.v1.gz", func() []byte {
		w, house := goldenWorld(t)
		w.settle()
		dirs := map[string]map[string][]byte{}
		for _, s := range w.sites {
			s.restart(func() { dirs[s.name] = readFiles(s.dir) })
		}
		house.stop()
		dirs[house.name] = readFiles(house.dir)
		house.start()
		var packed bytes.Buffer
		z := gzip.NewWriter(&packed)
		must(z.Write(wire.Marshal(dirs)))
		check(z.Close())
		return packed.Bytes()
	})
	dirs := must(wire.Unmarshal[map[string]map[string][]byte](must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(stored)))))))

	w, house := goldenWorld(t)
	w.rand = rand.New(rand.NewPCG(2, 2))
	house.stop()
	writeFiles(house.dir, dirs[house.name])
	for _, s := range w.sites {
		s.restart(func() { writeFiles(s.dir, dirs[s.name]) })
		w.oracle.record(s, s.shadow.Newest(), s.shadow.Newest())
	}
	house.start()
	// A source must hear what is wanted of it before it tidies up; hosts store their subscriptions.
	for _, name := range w.names {
		house.protocol.Connect(name)
		notice, _ := house.protocol.Notice(name)
		w.sites[name].protocol.Receive(house.name, notice)
		house.links[name] = &link{}
	}
	for range 20 {
		w.write()
	}
	if w.settle(); w.fills > 0 || w.tickets == 0 {
		t.Errorf("of %d tickets, %d filled a branch again", w.tickets, w.fills)
	}
}
