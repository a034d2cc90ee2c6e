package vm_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
)

var update = flag.Bool("update", false, "write the golden files of this format anew")

// golden returns a stored file. Only a new vm.Format may change those that have been released.
func golden(t *testing.T, name string, current []byte) []byte {
	path := filepath.Join("testdata", fmt.Sprint("format-", vm.Format), name)
	if *update {
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, current, 0o644))
	}
	return []byte(read(t, path))
}

// The compiler and the library may change, but an agent that an earlier build stored must go on.
func TestStoredAgentsGoOn(t *testing.T) {
	eachFile(t, "testdata/anywhere/*.lua", func(t *testing.T, path string) {
		name := strings.TrimSuffix(filepath.Base(path), ".lua")
		if name == "list" || name == "deep" {
			t.Skip("too large to keep")
		}
		a := start(t, pause+read(t, path))
		a.Run(plenty)
		data, codes, err := a.Snapshot()
		must(t, err)
		for i, code := range codes {
			codes[i], err = vm.LoadCode(golden(t, fmt.Sprintf("%s.%d.code", name, i), code.Bytes()))
			must(t, err)
		}
		a.Machine, err = vm.Restore(library, a.limits, golden(t, name+".snapshot", data), among(codes))
		must(t, err)
		a.Host = a
		sameLines(t, "restored", a.finish(), expected(t, path))
	})
}

func TestStoredCodeRuns(t *testing.T) {
	const source = "testdata/operations.lua"
	code, err := vm.LoadCode(golden(t, "operations.code", compile(t, read(t, source)).Bytes()))
	must(t, err)
	sameLines(t, "stored", startCode(t, code, vm.DefaultLimits()).finish(), expected(t, source))
}

func TestStoredNamesRemain(t *testing.T) {
	names := vm.NewLibrary().Names()
	for name := range strings.Lines(string(golden(t, "functions.txt", []byte(strings.Join(names, "\n")+"\n")))) {
		if !slices.Contains(names, strings.TrimSpace(name)) {
			t.Errorf("snapshots may refer to %s", name)
		}
	}
}

func TestOtherFormatsAreRefused(t *testing.T) {
	code := compile(t, "wait()")
	data, codes, err := startCode(t, code, vm.DefaultLimits()).Snapshot()
	must(t, err)
	_, err = vm.Restore(library, vm.DefaultLimits(), data, among(nil))
	contains(t, fmt.Sprint(err), "this host lacks its code")

	data[0]++
	_, err = vm.Restore(library, vm.DefaultLimits(), data, among(codes))
	contains(t, fmt.Sprint(err), "format is version 2, and this host reads version 1")

	data = slices.Clone(code.Bytes())
	data[len("SJC")]++
	_, err = vm.LoadCode(data)
	contains(t, fmt.Sprint(err), "format is version 2, and this host reads version 1")
}
