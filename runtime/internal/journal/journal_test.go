package journal

import (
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
	for name, write := range map[string]func(*Badger) error{
		"whole":                        func(disk *Badger) error { return disk.Write(batch) },
		"cut short after its redo log": func(disk *Badger) error { _, err := disk.logRedo(batch); return err },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			disk := open(t, dir)
			must(t, disk.Write(Batch{{"old", []byte("x")}}))
			must(t, write(disk))
			must(t, disk.Close())
			disk = open(t, dir)
			if got := contents(New(disk), "", ""); len(got) != 30_002 || got[0] != "empty=" || !strings.HasPrefix(got[1], "k0=vv") || got[30_001] != "z\xff=z" {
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
