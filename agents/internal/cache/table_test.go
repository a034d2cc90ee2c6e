package cache

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// memory is a shelf that loses every write after the first few, like a crash.
type memory struct {
	values map[string][]byte
	writes int
}

func newMemory() *memory { return &memory{map[string][]byte{}, math.MaxInt} }

func (m *memory) Get(key string) ([]byte, bool) { v, ok := m.values[key]; return v, ok }

func (m *memory) Put(key string, value []byte) {
	if m.writes--; m.writes >= 0 {
		m.values[key] = value
	}
}

func (m *memory) Delete(key string) {
	if m.writes--; m.writes >= 0 {
		delete(m.values, key)
	}
}

func (m *memory) Scan(prefix string) iter.Seq2[string, []byte] {
	found := maps.Clone(m.values)
	maps.DeleteFunc(found, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
	return maps.All(found)
}

type clock struct{ time.Time }

func newClock() *clock          { return &clock{time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)} }
func (c *clock) now() time.Time { return c.Time }
func (c *clock) pass(d time.Duration) {
	c.Time = c.Add(d)
}

func question(text string) Question { return Question{Key: KeyOf([]byte(text)), Text: text} }

func TestKeysTellPartsApart(t *testing.T) {
	if KeyOf([]byte("ab"), []byte("c")) == KeyOf([]byte("a"), []byte("bc")) {
		t.Error("two lists of parts have one key")
	}
}

func TestFrequenciesFade(t *testing.T) {
	c := newClock()
	table := openTable(newMemory(), 1<<20, c.now)
	table.Count(question("yesterday's"), 8)
	c.pass(2 * HalfLife)
	table.Count(question("today's"), 3)
	var got []string
	for _, r := range table.Rows(0) {
		got = append(got, fmt.Sprint(r.Frequency, " ", r.Text))
	}
	if diff := cmp.Diff([]string{"3 today's", "2 yesterday's"}, got); diff != "" {
		t.Error(diff)
	}
	c.pass(-100 * HalfLife)
	if top := table.Rows(0)[0].Frequency; top > 8 {
		t.Errorf("a clock set back raised a frequency to %v", top)
	}
}

func TestTheTableStaysWithinItsSizeAndKeepsWhatIsHot(t *testing.T) {
	const limit = 200_000
	c, disk := newClock(), newMemory()
	table := openTable(disk, limit, c.now)
	hot := question("hot")
	table.Count(hot, 5)
	table.Keep(hot, Result{Data: []byte("kept"), Confirmed: c.now()})
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		c.pass(time.Second)
		q := question(fmt.Sprint("once ", i))
		table.Count(q, 1)
		table.Keep(q, Result{Data: make([]byte, random.IntN(limit/4)), Confirmed: c.now()})
		if i%7 == 0 {
			table.save()
			stored := 0
			for key, value := range disk.values {
				stored += len(key) + len(value)
			}
			if stored > limit {
				t.Fatalf("%d bytes are stored; the limit is %d", stored, limit)
			}
		}
	}
	table.save()
	if r, _, _ := openTable(disk, limit, c.now).Held(hot.Key); string(r.Data) != "kept" {
		t.Errorf("the hot result is %q after a restart", r.Data)
	}
	if _, size := openTable(disk, limit/10, c.now).Size(); size > limit/10 {
		t.Errorf("reopened with a tenth of the room, it holds %d bytes", size)
	}
}

func TestACrashNeverPairsOldDataWithNewVersions(t *testing.T) {
	result := func(version string, at time.Time) Result {
		return Result{Data: []byte("as of " + version), Sources: []Source{{Site: "a", Version: version}}, Confirmed: at}
	}
	for writes, want := range []string{"1", "", "2"} {
		c, disk, q := newClock(), newMemory(), question("q")
		table := openTable(disk, 1<<20, c.now)
		table.Keep(q, result("1", c.now()))
		table.save()
		disk.writes = writes
		table.Keep(q, result("2", c.now()))
		table.save()

		got, _, ok := openTable(disk, 1<<20, c.now).Held(q.Key)
		if ok != (want != "") || ok && (got.Sources[0].Version != want || string(got.Data) != "as of "+want) {
			t.Errorf("after %d writes: %q from %v", writes, got.Data, got.Sources)
		}
	}
}

func TestAnOlderResultNeverReplacesANewer(t *testing.T) {
	c, q := newClock(), question("q")
	table := openTable(newMemory(), 1<<20, c.now)
	table.Keep(q, Result{Data: []byte("new"), Confirmed: c.now()})
	table.Keep(q, Result{Data: []byte("old"), Confirmed: c.Add(-time.Second)})
	if table.Renew(q.Key, KeyOf([]byte("old")), c.now()) {
		t.Error("a result that is not held was renewed")
	}
	if r, _, _ := table.Held(q.Key); string(r.Data) != "new" {
		t.Errorf("holds %q", r.Data)
	}

	c.pass(-time.Hour)
	r, _, _ := table.Held(q.Key)
	if age, known := r.Age(c.now()); known {
		t.Errorf("a result from the future is %v old", age)
	}
	table.Keep(q, Result{Data: []byte("after the clock was set back"), Confirmed: c.now()})
	if r, _, _ := table.Held(q.Key); string(r.Data) == "new" {
		t.Error("a result from the future cannot be replaced")
	}
}

func TestUnusedResultsAreWrittenSlowly(t *testing.T) {
	c, disk := newClock(), newMemory()
	table := openTable(disk, 64<<20, c.now)
	for i := range 10 {
		table.Keep(question(fmt.Sprint(i)), Result{Data: make([]byte, 2*unusedPerSave)})
	}
	table.countHit(question("7").Key)
	for _, step := range []struct {
		write func()
		want  int
	}{{table.save, 2}, {table.save, 2}, {table.save, 3}, {table.flush, 10}} {
		step.write()
		restarted := openTable(disk, 64<<20, c.now)
		if rows, _ := restarted.Size(); rows != step.want || !restarted.Knows(question("7").Key) {
			t.Fatalf("%d results are on disk, want %d with the one that was used", rows, step.want)
		}
	}
}

func TestGoldenRow(t *testing.T) {
	c, disk := newClock(), newMemory()
	table := openTable(disk, 1<<20, c.now)
	q := Question{Key{1}, "SELECT 1", "shop-1", []byte{2}}
	table.Count(q, 2)
	table.Keep(q, Result{[]byte{3}, []byte{4}, []Source{{"shop-1", true, "v", false}}, c.now()})
	table.save()
	name := string(q.Key[:])
	got := hex.Dump(disk.values[rowPrefix+name]) + hex.Dump(disk.values[resultPrefix+name])
	if want, _ := os.ReadFile("testdata/row.v1"); !bytes.Equal(want, []byte(got)) {
		t.Errorf("the stored form changed; raise the version in its keys:\n%s", got)
	}
}
