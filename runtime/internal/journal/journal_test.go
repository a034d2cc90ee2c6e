package journal

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func open(t *testing.T, dir string) *Badger {
	t.Helper()
	disk, err := OpenBadger(dir)
	if err != nil {
		t.Fatal(err)
	}
	return disk
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contents(j *Journal, prefix, from string) (entries []string) {
	for key, value := range j.Scan(prefix, from) {
		entries = append(entries, key+"="+string(value))
	}
	return entries
}

func TestJournalEqualsAMap(t *testing.T) {
	dir := t.TempDir()
	disk := open(t, dir)
	j, model, random := New(disk), map[string]string{}, rand.New(rand.NewPCG(1, 1))
	key := func() string { return fmt.Sprint(random.IntN(3), "/", random.IntN(12)) }
	sealed := false
	for i := range 3000 {
		switch k := key(); random.IntN(20) {
		case 0:
			if sealed {
				must(t, j.Commit())
			} else {
				j.Seal()
			}
			sealed = !sealed
		case 1, 2, 3, 4, 5:
			j.Delete(k)
			delete(model, k)
		case 6:
			j.Put(k, nil)
			model[k] = ""
		default:
			model[k] = fmt.Sprint(i)
			j.Put(k, []byte(model[k]))
		}
		from := key()
		got, found := j.Get(from)
		if want, present := model[from]; string(got) != want || found != present {
			t.Fatalf("Get(%q) = %q, %v; want %q, %v", from, got, found, want, present)
		}
		var want []string
		for _, k := range slices.Sorted(maps.Keys(model)) {
			if strings.HasPrefix(k, from[:2]) && k >= from {
				want = append(want, k+"="+model[k])
			}
		}
		if diff := cmp.Diff(want, contents(j, from[:2], from)); diff != "" {
			t.Fatal(diff)
		}
	}
	must(t, disk.Close())
}

func TestABatchLargerThanATransactionIsAtomic(t *testing.T) {
	batch := Batch{{"old", nil}, {"empty", []byte{}}, {"z\xff", []byte("z")}}
	for i := range 30_000 {
		batch = append(batch, Entry{fmt.Sprint("k", i), []byte(strings.Repeat("v", 100))})
	}
	for name, c := range map[string]struct {
		write   func(*Badger) error
		entries int
	}{
		"whole":                        {func(disk *Badger) error { return disk.Write(batch) }, len(batch) - 1},
		"cut short after its redo log": {func(disk *Badger) error { return disk.redo.write(batch) }, len(batch) - 1},
		"cut short in its redo log":    {func(disk *Badger) error { return errors.Join(disk.redo.write(batch), disk.redo.Truncate(1e6)) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			disk := open(t, dir)
			must(t, disk.Write(Batch{{"old", []byte("x")}}))
			must(t, c.write(disk))
			must(t, disk.Close())
			disk = open(t, dir)
			got := contents(New(disk), "", "")
			if len(got) != c.entries || c.entries > 1 && (got[0] != "empty=" || got[len(got)-1] != "z\xff=z") {
				t.Errorf("%d entries, the first %.20q", len(got), got[0])
			}
			must(t, disk.Close())
		})
	}
}

func TestOpensAfterACrashLeftEmptyLogs(t *testing.T) {
	dir := t.TempDir()
	disk := open(t, dir)
	must(t, disk.Write(Batch{{"k", []byte("v")}}))
	must(t, disk.Close())
	for _, name := range []string{"00009.mem", "000009.vlog"} {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	disk = open(t, dir)
	if got, _ := disk.Get("k"); string(got) != "v" {
		t.Errorf("k = %q", got)
	}
	must(t, disk.Close())
}
