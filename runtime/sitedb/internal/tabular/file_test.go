package tabular

import (
	"bytes"
	"encoding/csv"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// The file is long enough for rows and line ends to straddle chunks.
func TestScannerAgreesWithEncodingCSV(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", ",", `"`, " ", "é", "1", ""}
	rows := make([][]string, 100000)
	for i := range rows {
		for range 3 {
			rows[i] = append(rows[i], pieces[random.IntN(7)]+pieces[random.IntN(7)]+pieces[random.IntN(7)])
		}
	}
	var text bytes.Buffer
	w := csv.NewWriter(&text)
	w.UseCRLF = true
	if err := w.WriteAll(rows); err != nil {
		t.Fatal(err)
	}
	s := newScanner(&text, ',')
	var r record
	for i, want := range rows {
		if err := s.next(&r); err != nil || !slices.Equal(r.cells, want) || r.line != i+1 {
			t.Fatalf("row %d: line %d has %q, %v; want %q", i+1, r.line, r.cells, err, want)
		}
	}
}

func FuzzSurvey(f *testing.F) {
	f.Add("Title\n\na;b;c\n1,5;\"x\"\"\";31.01.2024\n2;;1 Feb 2024 3:04 PM\nTotal;(3,5);\n")
	f.Add(`[{"a":1e3,"b":{"c":["}"]}},{"b":"\u00e9", "d": true}]`)
	f.Fuzz(func(t *testing.T, text string) {
		quiet := func(int64) {}
		file, err := Survey(t.Context(), io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))), Options{}, quiet)
		if err != nil {
			return
		}
		for _, c := range file.Columns {
			if file.Settle(c, false) != nil {
				return
			}
		}
		var rows int64
		err = file.Read(t.Context(), quiet, func(int, []Cell) error { rows++; return nil })
		if err != nil || rows != file.Rows {
			t.Errorf("surveyed %d rows, read %d, %v", file.Rows, rows, err)
		}
	})
}
