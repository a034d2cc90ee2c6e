package table

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/mattn/go-runewidth"
)

func render(t *testing.T, style Style, columns []string, rows ...[]Cell) string {
	t.Helper()
	var out bytes.Buffer
	w := NewWriter(&out, style, columns...)
	for _, row := range rows {
		if err := w.Row(row...); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEachKindInEachFormat(t *testing.T) {
	for _, c := range []struct {
		cell               Cell
		aligned, csv, json string
	}{
		{Null, ``, ``, `null`},
		{Text(""), ``, `""`, `""`},
		{Int(math.MinInt64), `-9223372036854775808`, `-9223372036854775808`, `-9223372036854775808`},
		{Float(3), `3.0`, `3.0`, `3.0`},
		{Float(2328.600000000004), `2328.6`, `2328.600000000004`, `2328.600000000004`},
		{Float(1e300), `1e+300`, `1e+300`, `1e+300`},
		{Float(math.Inf(-1)), `-9e999`, `-9e999`, `-9e999`},
		{Text("a,\"b\"\nc"), `a,"b"\nc`, "\"a,\"\"b\"\"\nc\"", `"a,\"b\"\nc"`},
		{Text("\x1b[2J\u009b"), `\x1b[2J\u009b`, "\x1b[2J\u009b", `"\u001b[2J\u009b"`},
		{Text("\xff"), `\xff`, "\xff", `{"base64":"/w=="}`},
		{Text("=1+1"), `=1+1`, `'=1+1`, `"=1+1"`},
		{Text(" @SUM(A1)"), ` @SUM(A1)`, `' @SUM(A1)`, `" @SUM(A1)"`},
		{Text("-2+3"), `-2+3`, `'-2+3`, `"-2+3"`},
		{Text("-2.5"), `-2.5`, `-2.5`, `"-2.5"`},
		{Text("a;=1"), `a;=1`, `"a;=1"`, `"a;=1"`},
		{Blob([]byte{0, 255}), `x'00ff'`, `\x00ff`, `{"base64":"AP8="}`},
		{Bool(true), `yes`, `true`, `true`},
		{List([]string{"a", "b"}), `a,b`, `"a,b"`, `["a","b"]`},
		{List(nil), ``, `""`, `[]`},
		{Duration(1234567 * time.Nanosecond), `1.23ms`, `0.001234567`, `0.001234567`},
		{Size(1536), `1.5 KiB`, `1536`, `1536`},
	} {
		row := []Cell{c.cell}
		lines := strings.Split(render(t, Style{}, []string{"v"}, row), "\n")
		got := []string{
			lines[2],
			render(t, Style{Format: CSV}, []string{"v"}, row),
			render(t, Style{Format: JSON}, []string{"v"}, row),
		}
		want := []string{c.aligned, "v\n" + c.csv + "\n", "[\n{\"v\":" + c.json + "}\n]\n"}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAlignment(t *testing.T) {
	got := render(t, Style{}, []string{"shop", "n", "note"},
		[]Cell{Text("東京"), Int(7), Null},
		[]Cell{Text("Reykjavík"), Int(1200), Text("late")})
	want := "" +
		"shop          n  note\n" +
		"---------  ----  ----\n" +
		"東京          7\n" +
		"Reykjavík  1200  late\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestRepeatedColumnsSurviveJSON(t *testing.T) {
	got := render(t, Style{Format: JSON}, []string{"id", "id", "id:1"}, []Cell{Int(1), Int(2), Int(3)})
	if want := "[\n{\"id\":1,\"id:2\":2,\"id:1\":3}\n]\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLongTablesStream(t *testing.T) {
	for _, format := range []Format{Aligned, CSV, JSON} {
		var out bytes.Buffer
		w := NewWriter(&out, Style{Format: format}, "n")
		for n := range 50_000 {
			if err := w.Row(Int(int64(n))); err != nil {
				t.Fatal(err)
			}
		}
		if lines := bytes.Count(out.Bytes(), []byte("\n")); lines < 30_000 {
			t.Errorf("%s: only %d lines were written before Close", format, lines)
		}
	}
}

func TestFloatsReadBackExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		f := random.NormFloat64() * math.Pow(10, float64(random.IntN(60)-30))
		spelt := string(appendFloat(nil, f, -1))
		if back, err := strconv.ParseFloat(spelt, 64); err != nil || back != f || !json.Valid([]byte(spelt)) {
			t.Fatalf("%v was written as %s", f, spelt)
		}
	}
}

// The standard library's readers are the oracle.
func FuzzTextReadsBack(f *testing.F) {
	for _, seed := range []string{"plain", "q\"uo,te\n", "é\u202e\x00\x7f\\", "=cmd", "\ufffd", "a\xc3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		columns, row := []string{"a", "b"}, []Cell{Text(s), Int(1)}
		var objects []struct{ A string }
		if utf8.ValidString(s) {
			err := json.Unmarshal([]byte(render(t, Style{Format: JSON}, columns, row)), &objects)
			if err != nil || objects[0].A != s {
				t.Errorf("JSON gave %q, %v", objects, err)
			}
		}
		records, err := csv.NewReader(strings.NewReader(render(t, Style{Format: CSV, Verbatim: true}, columns, row))).ReadAll()
		if err != nil || records[1][0] != strings.ReplaceAll(s, "\r\n", "\n") {
			t.Errorf("CSV gave %q, %v", records, err)
		}
		for _, format := range []Format{Aligned, CSV, JSON} {
			shown := render(t, Style{Format: format, Screen: true}, columns, row)
			if Printable(shown) != shown {
				t.Errorf("%s would drive a terminal: %q", format, shown)
			}
		}
	})
}

func TestTheQuickWidthIsTheTrueOne(t *testing.T) {
	quick := 0
	for r := range rune(0x11000) {
		text := fmt.Sprintf("%c%[1]ca%[1]c", r)
		if width, plain := plainWidth([]byte(text)); plain {
			quick++
			if width != runewidth.StringWidth(text) || Printable(text) != text {
				t.Fatalf("%q is taken to be plain, and %d wide", text, width)
			}
		}
	}
	if quick < 30000 {
		t.Errorf("only %d characters are plain", quick)
	}
}
