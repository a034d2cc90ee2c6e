package core

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sojourn-agents/sojourn/transport/wire"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// fill gives every field a value of its own, so that moving one changes the encoding.
func fill(v reflect.Value, name string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(name)
	case reflect.Bool:
		v.SetBool(len(name)%2 == 0)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(name[0]) + int64(len(name)))
	case reflect.Uint8, reflect.Uint64:
		v.SetUint(uint64(name[0]) + uint64(len(name)))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), name)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fallthrough
	case reflect.Array:
		fill(v.Index(0), name)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(name).Convert(v.Type().Key()), reflect.ValueOf(uint64(1)))
	default:
		for field, value := range v.Fields() {
			fill(value, field.Name)
		}
	}
}

func golden[T any](t *testing.T) string {
	var value T
	fill(reflect.ValueOf(&value).Elem(), "value")
	data := wire.Marshal(value)
	if back, err := wire.Unmarshal[T](data); err != nil || !reflect.DeepEqual(back, value) {
		t.Errorf("%T does not read back: %v", value, err)
	}
	return fmt.Sprintf("%T %x\n", value, data)
}

func TestFormatIsPinned(t *testing.T) {
	got := strings.Join([]string{
		golden[self](t), golden[storedAgent](t), golden[channelRecord](t), golden[ledgerRecord](t),
		golden[family](t), golden[chunk](t), golden[message](t), golden[preamble](t), golden[frame](t),
		golden[Page](t), golden[Inspection](t),
	}, "")
	path := fmt.Sprintf("testdata/format-%d.txt", Format)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
		t.Errorf("a stored or sent struct has changed, which needs a new Format: %v\n%s", err, diff)
	}
}

func TestSpansEqualASet(t *testing.T) {
	var got spans
	want := map[uint64]bool{}
	for _, n := range rand.New(rand.NewPCG(1, 1)).Perm(100) {
		got, want[uint64(n+1)] = got.with(uint64(n+1)), true
		for m := range uint64(102) {
			if got.has(m) != want[m] || got.count() != uint64(len(want)) {
				t.Fatalf("%v is wrong about %d", got, m)
			}
		}
	}
	if len(got) != 1 {
		t.Errorf("%v is not one run", got)
	}
}
