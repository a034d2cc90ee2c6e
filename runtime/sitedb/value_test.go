package sitedb

import (
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

var edgeValues = []Value{
	{}, Int(0), Int(-1), Int(math.MinInt64), Float(1), Float(0.1), Float(-1e300), Float(math.Inf(1)), Float(5e-324),
	Text(""), Text("it's\x00é"), Blob(nil), Blob([]byte{0, 255}),
}

func TestValuesSurvive(t *testing.T) {
	db := open(t, Config{})
	var encoded []byte
	for _, v := range edgeValues {
		encoded = v.Append(encoded)
		_, rows, err := db.Query(t.Context(), "SELECT ?, "+v.Literal(), v)
		if err != nil || rows[0][0] != v || rows[0][1] != v {
			t.Errorf("%#v came back as %#v, %v", v, rows, err)
		}
	}
	const golden = "00" + "0100" + "0101" + "01ffffffffffffffffff01" + "02000000000000f03f" + "029a9999999999b93f" + "029c7500883ce437fe" +
		"02000000000000f07f" + "020100000000000000" + "0300" + "03076974277300c3a9" + "0400" + "040200ff"
	if got := hex.EncodeToString(encoded); got != golden {
		t.Errorf("the stored format changed: %s", got)
	}
	for _, want := range edgeValues {
		got, rest, err := ReadValue(encoded)
		if encoded = rest; got != want || err != nil {
			t.Errorf("read %#v, %v; want %#v", got, err, want)
		}
	}
	packed, err := msgpack.Marshal(edgeValues)
	check(t, err)
	var unpacked []Value
	if err := msgpack.Unmarshal(packed, &unpacked); err != nil || !slices.Equal(unpacked, edgeValues) {
		t.Errorf("msgpack gave %v, %v", unpacked, err)
	}
}

func FuzzReadValue(f *testing.F) {
	for _, v := range edgeValues {
		f.Add(v.Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if v, _, err := ReadValue(b); err == nil {
			if again, rest, err := CutValue(string(v.Append(nil))); again != v || rest != "" || err != nil {
				t.Errorf("%#v became %#v, %v", v, again, err)
			}
		}
	})
}

func TestPasswordStaysSecret(t *testing.T) {
	for _, source := range []string{
		"postgres://u:hunter2@127.0.0.1:bad/db", "postgres://u:hunter2%zz@127.0.0.1/db", "postgres://u:1/hunter2@127.0.0.1/db",
		"postgres://u:x@hunter2@127.0.0.1/db", "postgres://u:12?hunter2@127.0.0.1/db", "postgres://u:12#hunter2@127.0.0.1/db",
		"postgres://127.0.0.1/db?password=hunter2&sslmode=what", "mysql://u:hunter2@127.0.0.1/db", "host=127.0.0.1 password=hunter2",
	} {
		c := Config{Source: source}
		shown := c.String()
		if db, err := Open(t.TempDir(), c); err != nil {
			shown += err.Error()
		} else {
			settings := db.engine.(*postgres).pool.Config().ConnConfig
			shown += settings.Host + settings.User + settings.Database // what a failure to connect shows
			check(t, db.Close())
		}
		if strings.Contains(shown, "hunter2") {
			t.Errorf("%s is shown as %s", source, shown)
		}
	}
}
