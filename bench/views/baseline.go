package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/ncruces/go-sqlite3"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
	"github.com/sojourn-agents/sojourn/transport/wire"
)

// The baseline is the classic design (WHIPS). The source reports each transaction to the warehouse,
// which sends the rows to each other source in turn, gets them back joined, and applies the result.
//
// It has the same QUIC links and the same SQLite as we do. In its favour, it does nothing about
// concurrent updates, crashes or deletions. Only its warehouse is a process of its own.
type baseline struct {
	*orderMaker
	last      int
	warehouse *exec.Cmd
	nodes     []*transport.Node // the shop, then the dimensions
}

const maxBaselineMessage = 64 << 20

// A joinedRow is an order on its way through the dimensions. Each uses up the first of Keys.
type joinedRow struct {
	Amount int64
	Keys   []int64
	Labels []string
}

func newBaseline(s schema) *baseline {
	root := must(os.MkdirTemp("", "baseline"))
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	b, loopback := &baseline{orderMaker: newOrders(s)}, transport.Config{Listen: "127.0.0.1:0"}
	dir := filepath.Join(root, "shop")
	shop := must(transport.Open(dir, must(transport.Init(dir, "shop", loopback)), nil))
	shop.Start()
	b.nodes = append(b.nodes, shop)
	token := must(shop.Invite(transport.Invitation{Uses: s.dimensions + 1}))
	join := func(name string) (string, transport.Config) {
		dir := filepath.Join(root, name)
		return dir, must(transport.Join(background, dir, name, token, loopback, 0))
	}
	for d := range s.dimensions {
		dir, config := join(fmt.Sprint("dim-", d))
		node, conn := must(transport.Open(dir, config, nil)), openSQLite(filepath.Join(dir, "site.db"))
		check(conn.Exec(s.dimensionSQL(d)))
		node.Handle("join", answerJoins(prepare(conn, fmt.Sprintf("SELECT label, factor FROM dim%d WHERE id = ?", d))))
		node.Start()
		b.nodes = append(b.nodes, node)
	}
	dir, config := join("hq")
	check(os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(config)), 0o600))
	b.warehouse = exec.Command(must(os.Executable()), "-role", dir)
	b.warehouse.Stderr = os.Stderr
	must(b.warehouse.StdinPipe())
	check(b.warehouse.Start())
	check(shop.Await(background, "hq"))
	return b
}

func (b *baseline) stop() {
	_ = b.warehouse.Process.Kill()
	_ = b.warehouse.Wait()
	for _, node := range b.nodes {
		check(node.Close())
	}
}

func answerJoins(lookup *sqlite3.Stmt) func(context.Context, transport.Stream) {
	return func(_ context.Context, stream transport.Stream) {
		for r := bufio.NewReader(stream); ; {
			rows, err := wire.Receive[[]joinedRow](r, maxBaselineMessage)
			if err != nil {
				return
			}
			for i := range rows {
				row := &rows[i]
				check(lookup.BindInt64(1, row.Keys[0]))
				if lookup.Step(); len(row.Labels) < 2 {
					row.Labels = append(row.Labels, lookup.ColumnText(0))
				}
				row.Amount, row.Keys = row.Amount*lookup.ColumnInt64(1), row.Keys[1:]
				check(lookup.Reset())
			}
			check(wire.Send(stream, rows))
		}
	}
}

func (b *baseline) traffic() (bytes uint64) {
	for _, node := range b.nodes {
		peers := node.Peers()
		if i := slices.IndexFunc(peers, func(p transport.Peer) bool { return p.Name == "hq" }); i >= 0 {
			bytes += peers[i].BytesIn + peers[i].BytesOut
		}
	}
	return bytes
}

func (b *baseline) cost(w workload, dimensions int) cost {
	stream := must(b.nodes[0].Dial(background, "hq", "updates"))
	defer func() { check(stream.Close()) }()
	r, sent := bufio.NewReader(stream), int64(0)
	commit := func(size int) {
		rows := make([]joinedRow, size)
		for i := range rows {
			order := b.next(&b.last)
			rows[i] = joinedRow{Amount: order[1], Keys: order[2 : 2+dimensions]}
		}
		sent += int64(size)
		check(wire.Send(stream, rows))
	}
	await := func() {
		check(wire.Send(stream, []joinedRow{}))
		if counted := must(wire.Receive[int64](r, 16)); counted != sent {
			t.Fatalf("the baseline's view counts %d orders of %d", counted, sent)
		}
	}
	commit(5000) // This opens its links and makes its groups.
	await()
	before := cost{must(hostdtest.UsageOf(b.warehouse.Process.Pid)).CPU, b.traffic()}
	w.run(commit)
	await()
	return cost{must(hostdtest.UsageOf(b.warehouse.Process.Pid)).CPU - before.cpu, b.traffic() - before.bytes}
}

// serveBaseline is the baseline's warehouse, until its standard input ends.
func serveBaseline(dir string) {
	var config transport.Config
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "config.json"))), &config))
	node, conn := must(transport.Open(dir, config, nil)), openSQLite(filepath.Join(dir, "view.db"))
	check(conn.Exec("PRAGMA synchronous = NORMAL; CREATE TABLE sales(first TEXT, label TEXT, n INTEGER, total INTEGER, UNIQUE (first, label))"))
	node.Handle("updates", func(_ context.Context, stream transport.Stream) { maintain(node, conn, stream) })
	node.Start()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func maintain(node *transport.Node, conn *sqlite3.Conn, updates transport.Stream) {
	check(conn.Exec("DELETE FROM sales"))
	begin, commit, count := prepare(conn, "BEGIN"), prepare(conn, "COMMIT"), prepare(conn, "SELECT sum(n) FROM sales")
	upsert := prepare(conn, "INSERT INTO sales VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET n = n + excluded.n, total = total + excluded.total")
	var sources []*bufio.ReadWriter
	for r := bufio.NewReader(updates); ; {
		rows, err := wire.Receive[[]joinedRow](r, maxBaselineMessage)
		if err != nil {
			return
		}
		if len(rows) == 0 {
			check(wire.Send(updates, integer(count)))
			continue
		}
		for d := range len(rows[0].Keys) {
			if d == len(sources) {
				stream := must(node.Dial(background, fmt.Sprint("dim-", d), "join"))
				sources = append(sources, bufio.NewReadWriter(bufio.NewReader(stream), bufio.NewWriter(stream)))
			}
			check(wire.Send(sources[d], rows))
			check(sources[d].Flush())
			rows = must(wire.Receive[[]joinedRow](sources[d].Reader, maxBaselineMessage))
		}
		groups := map[[2]string][2]int64{}
		for _, row := range rows {
			var key [2]string
			copy(key[:], row.Labels)
			groups[key] = [2]int64{groups[key][0] + 1, groups[key][1] + row.Amount}
		}
		check(begin.Exec())
		for key, sums := range groups {
			for i := range 2 {
				check(upsert.BindText(1+i, key[i]))
				check(upsert.BindInt64(3+i, sums[i]))
			}
			check(upsert.Exec())
		}
		check(commit.Exec())
	}
}
