//go:build wide && linux

package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
)

var (
	soakTime  = flag.Duration("soak", 15*time.Second, "how long TestSoak kills hosts and cuts links")
	soakShops = flag.Int("soak.shops", 3, "how many dial-out hosts TestSoak has")
)

// Money only moves within a shop, so every whole state of a shop has the same total.
const (
	soakAccounts = 300
	soakMoney    = soakAccounts * 100
	soakSchema   = `CREATE TABLE accounts (id INTEGER PRIMARY KEY, region INTEGER, balance INTEGER);
		WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < %d)
		INSERT INTO accounts SELECT id, id %% 3, 100 FROM n;
		CREATE TABLE tally (visits INTEGER, orders INTEGER); INSERT INTO tally VALUES (0, 0)`
	soakBalances = `SELECT a._host AS shop, r.name AS region, count(*) AS accounts, sum(balance) AS money, max(balance) AS most
		FROM accounts a JOIN regions r ON r.id = a.region GROUP BY 1, 2`
)

// Clerks tour the shops in generations, moving money and mailing their parent, until it is told to stop.
const soakClerks = `
local shops = {}
for i, shop in ipairs(host.list{ tag = "shop" }) do shops[i] = shop.name end
local function clerk(accounts)
  for visit = 1, 5 do
    agent.go(shops[math.random(#shops)])
    store.put("visits", (store.get("visits") or 0) + 1)
    local amount = math.random(50)
    db.transaction{
      { "UPDATE accounts SET balance = balance - ? WHERE id = ?", amount, math.random(accounts) },
      { "UPDATE accounts SET balance = balance + ?, region = ? WHERE id = ?", amount, math.random(0, 2), math.random(accounts) },
      { "UPDATE tally SET visits = visits + 1" },
    }
    agent.send(agent.parent(), { visit = visit, shop = host.name() })
    agent.sleep(math.random())
  end
end
local accounts, visits, latest, working = tonumber((...)), {}, {}, 0
local function hire() latest[agent.spawn(clerk, accounts)], working = 0, working + 1 end
for _ = 1, 4 do hire() end
while working > 0 do
  local mail, sender = agent.receive()
  assert(mail.visit == latest[sender] + 1, "mail was lost, repeated or reordered")
  latest[sender], visits[mail.shop] = mail.visit, (visits[mail.shop] or 0) + 1
  if mail.visit == 5 then
    assert(agent.join(sender))
    latest[sender], working = nil, working - 1
    if not store.get("stop") then hire() end
  end
end
return visits`

// A soak is two listening hosts, and shops behind NAT, on a slow network that loses packets.
// The depot and the first shop are cut off but never killed, so that a leak has time to show.
type soak struct {
	*internet
	hq, depot *hostdtest.Host
	shops     []*hostdtest.Host
	orders    []int // what the depot has written at each shop
	answers   atomic.Int64
}

func TestSoak(t *testing.T) {
	s := newSoak(t)
	bosses := map[*hostdtest.Host]string{}
	for _, h := range []*hostdtest.Host{s.hq, s.depot} {
		h.Run("view", "create", "balances_"+h.Name, soakBalances)
		bosses[h] = strings.TrimSpace(h.Run("run", "--detach", "-e", soakClerks, fmt.Sprint(soakAccounts)))
	}

	ctx, stop := context.WithCancel(t.Context())
	var users sync.WaitGroup
	defer users.Wait()
	defer stop()
	for _, use := range []func(){s.writeAndReadBack, s.askFromAShop, s.readTheViews} {
		users.Go(func() {
			for ; ctx.Err() == nil && !t.Failed(); time.Sleep(time.Second) {
				use()
			}
		})
	}
	random, usage, faults := rand.New(rand.NewPCG(1, 1)), map[string][]float64{}, 0
	for end := time.Now().Add(*soakTime); time.Now().Before(end) && !t.Failed(); faults++ {
		s.disturb(random, faults)
		s.sample(usage)
	}
	stop()
	users.Wait()

	visits := map[string]int{}
	for h := range bosses {
		h.Run("run", "-e", `store.put("stop", true)`)
	}
	for h, id := range bosses {
		var reported map[string]int
		check(t, json.Unmarshal([]byte(h.Run("wait", id)), &reported))
		for shop, n := range reported {
			visits[shop] += n
		}
	}
	t.Logf("%d faults, %d answers checked, visits %v", faults, s.answers.Load(), visits)
	s.audit(visits)
	s.demandLevel(usage)
}

func newSoak(t *testing.T) *soak {
	s := &soak{internet: newInternet(t), orders: make([]int, *soakShops)}
	s.delay, s.loss = 5*time.Millisecond, 0.01
	s.hq, s.depot = s.listener("hq"), s.listener("depot", hostdtest.Admin())
	s.hq.Run("exec", "CREATE TABLE regions (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO regions VALUES (0, 'north'), (1, 'east'), (2, 'west')")
	for i := range *soakShops {
		shop := s.behindNAT(fmt.Sprint("shop-", i), hostdtest.Tags("shop"), hostdtest.Flags("--members-write"))
		shop.Run("exec", fmt.Sprintf(soakSchema, soakAccounts))
		s.shops = append(s.shops, shop)
	}
	s.hq.Run("tables", "split", "accounts", "tally", "--on", "tag:shop")
	for _, h := range s.survivors() {
		h.Stop()
		h.Start("--http", "9000")
	}
	return s
}

func (s *soak) survivors() []*hostdtest.Host { return []*hostdtest.Host{s.depot, s.shops[0]} }

func (s *soak) hosts() []*hostdtest.Host { return append([]*hostdtest.Host{s.hq, s.depot}, s.shops...) }

// disturb kills a host or cuts it off for a while, then lets the fleet work.
func (s *soak) disturb(random *rand.Rand, round int) {
	victim := s.hosts()[random.IntN(len(s.hosts()))]
	if round%3 == 0 {
		victim = s.hosts()[round/3%2] // a listening host, whose trouble is everyone's
	}
	// The longer outages outlast a link's patience.
	outage := time.Duration(random.Int64N(int64(min(12*time.Second, *soakTime/5))))
	if slices.Contains(s.survivors(), victim) || random.IntN(3) == 0 {
		mend := s.filter(victim.Name, "iifname wan drop")
		time.Sleep(outage)
		mend()
	} else {
		victim.Kill()
		time.Sleep(outage / 2)
		victim.Start()
	}
	time.Sleep(outage)
}

// ask runs a command at a host that is never killed, so it must succeed.
func (s *soak) ask(h *hostdtest.Host, want string, args ...string) {
	got := h.Try(append(args, "--format", "csv")...)
	if _, rows, _ := strings.Cut(got.Stdout, "\n"); got.Status != 0 || rows != want {
		s.Errorf("at %s, hostd %q gave %+v, want %q", h.Name, args, got, want)
	}
	s.answers.Add(1)
}

// writeAndReadBack would notice a write that is lost or repeated, and a stale cache.
func (s *soak) writeAndReadBack() {
	i := rand.N(len(s.shops))
	s.orders[i]++
	s.ask(s.depot, s.shops[i].Name+",done,1,\n", "exec", "--on", s.shops[i].Name, "UPDATE tally SET orders = orders + 1")
	s.ask(s.depot, fmt.Sprintln(s.orders[i]), "query", "--timeout", "2m", "SELECT orders FROM tally WHERE _host = ?", "--param", s.shops[i].Name)
}

func (s *soak) askFromAShop() {
	s.ask(s.shops[0], fmt.Sprintf("%d,%d\n", len(s.shops)*soakAccounts, len(s.shops)*soakMoney),
		"query", "--timeout", "2m", "SELECT count(*), sum(balance) FROM accounts a JOIN regions r ON r.id = a.region")
}

// readTheViews demands that every branch be a whole state of its shop at every moment.
func (s *soak) readTheViews() {
	s.ask(s.depot, fmt.Sprintf("%d,%d,%d\n", soakAccounts, soakMoney, len(s.shops)), "exec",
		"SELECT n, total, count(*) FROM (SELECT sum(accounts) AS n, sum(money) AS total FROM balances_depot GROUP BY shop) GROUP BY 1, 2")
}

// audit compares what the agents reported, and the views, with each shop's own data.
func (s *soak) audit(visits map[string]int) {
	var balances strings.Builder
	for i, shop := range s.shops {
		s.ask(shop, fmt.Sprintf("%d,%d\n", visits[shop.Name], s.orders[i]), "exec", "SELECT * FROM tally")
		wantText(s.T, shop.Run("run", "-e", `return store.get("visits") or 0`), fmt.Sprintln(visits[shop.Name]))
		_, rows, _ := strings.Cut(shop.Run("exec", "--format", "csv", fmt.Sprintf(`SELECT '%s', CASE region WHEN 0 THEN 'north' WHEN 1 THEN 'east' ELSE 'west' END,
			count(*), sum(balance), max(balance) FROM accounts GROUP BY 2 ORDER BY 2`, shop.Name)), "\n")
		balances.WriteString(rows)
	}
	const inOrder = " ORDER BY length(shop), shop, region"
	for _, h := range []*hostdtest.Host{s.hq, s.depot} {
		h.Run("view", "sync", "balances_"+h.Name)
		s.ask(h, balances.String(), "exec", "SELECT * FROM balances_"+h.Name+inOrder)
		s.ask(h, balances.String(), "query", soakBalances+inOrder)
	}
	s.eventually("no agent is left behind", func() bool { return len(hostdtest.Rows[agentRow](s.hq, "ps", "--all")) == 0 })
}

// gauges are what must stay level, with the growth that is put down to chance.
var gauges = []struct {
	name, metric string
	unit, slack  float64
}{
	{"goroutines", "go_goroutines", 1, 40},
	{"open files", "process_open_fds", 1, 15},
	{"heap MB", "go_memstats_next_gc_bytes", 1e6, 20},
	{"resident MB", "process_resident_memory_bytes", 1e6, 40},
}

const diskSlack = 16 // MB

func (s *soak) sample(usage map[string][]float64) {
	for _, h := range s.survivors() {
		metrics := s.curl(h.Name, "127.0.0.1:9000/metrics")
		for _, g := range gauges {
			var value float64
			_, line, _ := strings.Cut(metrics, "\n"+g.metric+" ")
			_, err := fmt.Sscan(line, &value)
			check(s.T, err)
			usage[h.Name+" "+g.name] = append(usage[h.Name+" "+g.name], value/g.unit)
		}
	}
	for _, h := range s.hosts() {
		usage[h.Name+" disk MB"] = append(usage[h.Name+" disk MB"], float64(diskUsed(h.Dir))/1e6)
	}
}

// diskUsed counts blocks, since the journal's files are sparse.
func diskUsed(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var info syscall.Stat_t
		if syscall.Lstat(path, &info) == nil {
			bytes += info.Blocks * 512
		}
		return nil
	})
	return bytes
}

// demandLevel compares the last third of the run with the one before; the first is for warming up.
func (s *soak) demandLevel(usage map[string][]float64) {
	level := func(series string, slack float64) {
		var medians [3]float64
		for i, samples := 0, usage[series]; i < 3; i++ {
			third := slices.Sorted(slices.Values(samples[i*len(samples)/3 : ((i+1)*len(samples)+2)/3]))
			medians[i] = third[len(third)/2]
		}
		if s.Logf("%-22s %6.1f", series, medians); medians[2] > medians[1]+slack {
			s.Errorf("%s grows", series)
		}
	}
	for _, h := range s.survivors() {
		for _, g := range gauges {
			level(h.Name+" "+g.name, g.slack)
		}
	}
	for _, h := range s.hosts() {
		level(h.Name+" disk MB", diskSlack)
	}
}
