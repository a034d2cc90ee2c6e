package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	output "github.com/sojourn-agents/sojourn/hostd/table"
)

// sojourn is a fleet of hostd processes with the cache off. The first host is asked, and holds no rows.
type sojourn struct {
	t     hostdtest.TB
	fleet *hostdtest.Fleet
	links *links // nil if the hosts reach each other directly
	hosts []*hostdtest.Host
}

func newSojourn(t hostdtest.TB, l *links) *sojourn {
	s := &sojourn{t: t, fleet: hostdtest.New(t), links: l}
	s.enrol("coordinator").Start()
	return s
}

func (s *sojourn) enrol(name string, options ...hostdtest.Option) *hostdtest.Host {
	options = append(options, hostdtest.Set("cache.off", "true"))
	if s.links != nil {
		listen, advertise := s.links.udp()
		options = append(options, hostdtest.Flags("--listen", listen, "--advertise", advertise))
	}
	s.hosts = append(s.hosts, s.fleet.Enrol(name, options...))
	return s.hosts[len(s.hosts)-1]
}

func startFleet(t hostdtest.TB, tables []table, l *links) *sojourn {
	s, byName := newSojourn(t, l), map[string]*hostdtest.Host{}
	for _, name := range sites {
		byName[name] = s.enrol(name)
		byName[name].Start()
	}
	for _, table := range tables {
		for i, holder := range table.holders {
			site := byName[holder]
			file := filepath.Join(filepath.Dir(site.Dir), table.name+".tsv")
			must(t, os.WriteFile(file, append([]byte(table.header()), table.tsv(i)...), 0o600))
			site.Run("exec", table.create())
			site.Run("import", table.name, file)
			site.Run("exec", table.finish())
		}
		if len(table.holders) > 1 {
			s.hosts[0].Run("tables", "split", "--across-hosts", table.name)
		}
	}
	return s
}

func (s *sojourn) stop() {
	for _, h := range s.hosts {
		h.Kill()
	}
}

func (s *sojourn) ask(sql string) ([]byte, error) {
	return s.query(control.QueryRequest{SQL: sql})
}

func (s *sojourn) query(request control.QueryRequest) ([]byte, error) {
	var csv bytes.Buffer
	err := control.Query.Call(context.Background(), s.hosts[0].Dir, request, control.Terminal{Output: &csv, Style: output.Style{Format: output.CSV}})
	_, rows, _ := bytes.Cut(csv.Bytes(), []byte("\n"))
	return rows, err
}

// expect runs a query whose answer is known.
func (s *sojourn) expect(want string, request control.QueryRequest) {
	got, err := s.query(request)
	must(s.t, err)
	if strings.TrimSpace(string(got)) != strings.TrimSpace(want) {
		s.t.Fatalf("%s gave %q, not %q", request.SQL, got, want)
	}
}

// run launches an agent from the daemon's socket, and waits for its end.
func (s *sojourn) run(lua string) {
	ctx, dir := context.Background(), s.hosts[0].Dir
	id, err := control.Launch.First(ctx, dir, control.LaunchRequest{Name: "trip", Source: lua})
	must(s.t, err)
	for news, err := range control.Follow.Items(ctx, dir, control.FollowRequest{ID: id}) {
		must(s.t, err)
		for _, event := range news.Events {
			if event.Kind == control.Failed {
				s.t.Fatalf("%s", event.Text)
			}
		}
	}
}

func pointQuery(s *sojourn) {
	const trip, trips = `agent.go("shop1") agent.go(agent.home())`, 10
	times := medians(150,
		func(i int) {
			id := strconv.Itoa(1 + i*7919%*orders)
			s.expect(id, control.QueryRequest{SQL: "SELECT id FROM orders WHERE id = ?", Params: []string{id}})
		},
		func(int) { s.run(trip) },
		func(int) { s.run(fmt.Sprintf("for i = 1, %d do %s end", 1+trips, trip)) },
	)
	query, launched, underWay := ms(times[0]), ms(times[1]), ms(times[2]-times[1])/trips
	fmt.Println("| from the daemon's socket | ms | the query takes | target |\n|---|--:|--:|---|")
	fmt.Printf("| a point query on three sites | %.2f | | |\n", query)
	fmt.Printf("| an agent sent to a site and back | %.2f | **%.1f×** | under 2× |\n", launched, query/launched)
	fmt.Printf("| each further round trip of that agent | %.2f | %.1f× | |\n\n", underWay, query/underWay)
}

// manyHosts times count(*) of tables that are split over more and more of a large fleet of shops that dial out.
func manyHosts(t hostdtest.TB) {
	const rows = 1000
	s := newSojourn(t, nil)
	defer s.stop()
	var names []string
	for i := range *maxHosts {
		names = append(names, s.enrol(fmt.Sprint("shop", i+1), hostdtest.DialOut()).Name)
	}
	for _, shop := range s.hosts[1:] {
		shop.Start()
	}
	fmt.Println("| hosts | count(*), ms | for each host | with --each, ms | exec --on, ms |\n|--:|--:|--:|--:|--:|")
	for i, hosts := range []int{*maxHosts / 10, *maxHosts / 4, *maxHosts / 2, *maxHosts} {
		name, holders := fmt.Sprint("orders", i), strings.Join(names[:hosts], ",")
		s.hosts[0].Run("exec", "--on", holders, fmt.Sprintf(`CREATE TABLE %s AS
			WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < %d) SELECT id FROM n`, name, rows))
		s.hosts[0].Run("tables", "split", name, "--on", holders)
		median := func(times int, action func()) float64 { return ms(medians(times, func(int) { action() })[0]) }
		count := "SELECT count(*) FROM " + name
		counted := median(11, func() { s.expect(fmt.Sprint(hosts*rows), control.QueryRequest{SQL: count}) })
		each := median(3, func() {
			s.expect(strings.Repeat(fmt.Sprintln(rows), hosts), control.QueryRequest{SQL: count, Each: true})
		})
		written := median(3, func() { s.hosts[0].Run("exec", "--on", holders, "UPDATE "+name+" SET id = -id WHERE rowid = 1") })
		fmt.Printf("| %d | %.1f | %.2f | %.1f | %.1f |\n", hosts, counted, counted/float64(hosts), each, written)
	}
}
