package vm_test

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sojourn-agents/sojourn/vm"
	bc "github.com/sojourn-agents/sojourn/vm/internal/bytecode"
	"github.com/sojourn-agents/sojourn/vm/internal/luagen"
)

// samples are small programs that between them use every operation and every kind of frame.
func samples(t testing.TB) (sources []string, codes []*vm.Code) {
	paths, _ := filepath.Glob("testdata/anywhere/*.lua")
	for _, path := range paths {
		if name := filepath.Base(path); name != "list.lua" && name != "deep.lua" {
			sources = append(sources, pause+read(t, path))
		}
	}
	sources = append(sources, luagen.Program(1, luagen.LuaJIT), luagen.Program(2, luagen.Lua51),
		`print(("a"):rep(9):gsub("(a?)(a*)(a-)%1b", {}), ("a"):rep(12):find("(a*)(a*)a*b")) error(setmetatable({}, { __tostring = wait }))`)
	for _, source := range sources {
		codes = append(codes, compile(t, source))
	}
	return sources, codes
}

func snapshots(t testing.TB, codes []*vm.Code) (all [][]byte) {
	for _, code := range codes {
		a := startCode(t, code, tight())
		for fuel := range 25 {
			if status := a.Run(fuel * fuel / 8); status == vm.Done || status == vm.Failed {
				break
			}
			data, _, err := a.Snapshot()
			must(t, err)
			all = append(all, data)
			a.Resume()
		}
	}
	return all
}

// exercise does to a machine all that a host may. Only a panic or a hang is a failure.
func exercise(m *vm.Machine) {
	for round := range 8 {
		m.Stack()
		if data, codes, err := m.Snapshot(); err == nil && round%2 == 1 {
			if moved, err := vm.Restore(library, tight(), data, among(codes)); err == nil {
				m = moved
			}
		}
		if status := m.Run(3 << round); status == vm.Done || status == vm.Failed {
			_, _ = vm.Pack(m.Results()...)
			return
		}
		switch round {
		case 2:
			m.Raise("raised")
		case 5:
			m.Interrupt(m.Kept("handler"))
			m.Abort("aborted")
		default:
			m.Resume(vm.Number(1), vm.String("two"))
		}
	}
}

func runSnapshot(data []byte, codes []*vm.Code) (accepted bool) {
	m, err := vm.Restore(library, tight(), data, among(codes))
	if err == nil {
		exercise(m)
	}
	return err == nil
}

func runCode(data []byte) (accepted bool) {
	code, err := vm.LoadCode(data)
	if err == nil {
		for _, head := range []int{0, 2000} {
			m := vm.New(library, tight())
			m.Start(code, nil, vm.Number(1))
			m.Run(head)
			exercise(m)
		}
	}
	return err == nil
}

func FuzzRestore(f *testing.F) {
	_, codes := samples(f)
	for _, data := range snapshots(f, codes) {
		f.Add(data)
	}
	f.Fuzz(func(_ *testing.T, data []byte) { runSnapshot(data, codes) })
}

func FuzzLoadCode(f *testing.F) {
	_, codes := samples(f)
	for _, code := range codes {
		f.Add(code.Bytes())
	}
	f.Fuzz(func(_ *testing.T, data []byte) { runCode(data) })
}

func FuzzCompile(f *testing.F) {
	sources, _ := samples(f)
	for _, source := range sources {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if code, err := vm.Compile("test.lua", source, tight()); err == nil && !runCode(code.Bytes()) {
			t.Error("its bytecode is refused")
		} else if err != nil && bytes.Contains([]byte(err.Error()), []byte("compiled wrongly")) {
			t.Error(err)
		}
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add([]byte("\x93\x01\xa1a\x82\xc3\xc2\xcb\x3f\xb9\x99\x99\x99\x99\x99\x9a\x90"))
	f.Add([]byte("\xdd\x7f\xff\xff\xff"))
	f.Add(bytes.Repeat([]byte{0x91}, 1000))
	f.Fuzz(func(t *testing.T, data []byte) {
		if values, err := vm.Unpack(data); err == nil {
			settles(t, values, func(values []vm.Value) ([]byte, error) { return vm.Pack(values...) }, vm.Unpack)
		}
	})
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"a": [1, -2.5e3, null, true], "\u00e9\ud83d\ude00": {}, "big": 12345678901234567890}`))
	f.Add([]byte(`[1e999]`))
	f.Add(bytes.Repeat([]byte("["), 1000))
	f.Fuzz(func(t *testing.T, text []byte) {
		if value, err := vm.FromJSON(text); err == nil {
			settles(t, value, vm.ToJSON, vm.FromJSON)
		}
	})
}

// settles checks that what was read can be written, and reads back as itself.
func settles[T any](t *testing.T, value T, write func(T) ([]byte, error), read func([]byte) (T, error)) {
	first, err := write(value)
	must(t, err)
	value, err = read(first)
	must(t, err)
	second, err := write(value)
	if must(t, err); !bytes.Equal(first, second) {
		t.Errorf("%q became %q", first, second)
	}
}

// Small changes to small numbers get past a decoder far more often than a fuzzer's do.
func TestAlteredSnapshots(t *testing.T) {
	t.Parallel()
	_, codes := samples(t)
	originals, accepted := snapshots(t, codes), 0
	for seed := range uint64(10 * mutations) {
		random := rand.New(rand.NewPCG(seed, 0))
		data := slices.Clone(originals[random.IntN(len(originals))])
		for range 1 + random.IntN(2) {
			at := &data[random.IntN(len(data))]
			*at = []byte{*at + 1, *at - 1, byte(random.IntN(20)), 0xc0, 0xff}[random.IntN(5)]
		}
		if survives(t, seed, func() bool { return runSnapshot(data, codes) }) {
			accepted++
		}
	}
	if accepted < mutations {
		t.Errorf("only %d were accepted and run", accepted)
	}
}

func TestAlteredCode(t *testing.T) {
	t.Parallel()
	_, codes := samples(t)
	accepted := 0
	for seed := range uint64(mutations) {
		random := rand.New(rand.NewPCG(seed, 0))
		chunk, err := bc.Decode(codes[random.IntN(len(codes))].Bytes())
		must(t, err)
		for range 1 + random.IntN(3) {
			f := chunk.Functions[random.IntN(len(chunk.Functions))*random.IntN(2)]
			in := &f.Code[random.IntN(len(f.Code))]
			switch operand := []*uint8{&in.A, &in.B, &in.C, &in.Live}[random.IntN(4)]; random.IntN(9) {
			case 6:
				in.K = int32(random.IntN(len(chunk.Constants)))
			case 7:
				f.Params, f.Vararg = uint8(random.IntN(int(f.Registers)+1)), random.IntN(2) == 0
			case 0, 1:
				in.Op = bc.Op(random.IntN(int(bc.OpCount)))
			case 2:
				in.D += int32(random.IntN(9) - 4)
			case 3:
				*operand = bc.Many
			default:
				*operand = uint8(random.IntN(int(f.Registers) + 1))
			}
		}
		if survives(t, seed, func() bool { return runCode(chunk.Encode()) }) {
			accepted++
		}
	}
	if accepted < mutations/10 {
		t.Errorf("only %d were accepted and run", accepted)
	}
}

// survives says which seed it was before a panic ends the tests.
func survives(t *testing.T, seed uint64, try func() bool) bool {
	returned := false
	defer func() {
		if !returned {
			t.Errorf("seed %d", seed)
		}
	}()
	result := try()
	returned = true
	return result
}
