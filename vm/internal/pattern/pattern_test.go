package pattern

import "testing"

// A search that is paused after every step must end as one that is not.
func FuzzInstalments(f *testing.F) {
	f.Add("(%a+)%s*=%s*(.-)$", "  key = some value")
	f.Add("%f[%w](a?)(a*)%1%b()()", "b aaa(x(y))")
	f.Add("^[^%d-f]+%", "abc")
	f.Fuzz(func(t *testing.T, source, subject string) {
		const most = 1 << 16
		p := Compile(source, true)
		whole, parts := Matcher{Budget: most}, Matcher{}
		whole.Reset(p, subject, 0)
		parts.Reset(p, subject, 0)
		want, wantErr := whole.Run()
		if want == Paused {
			return
		}
		got, err := Paused, error(nil)
		for got == Paused {
			parts.Budget = 1
			got, err = parts.Run()
		}
		if got != want || (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
		}
		for n := 0; got == Matched && n < max(1, p.Captures()); n++ {
			text, place := parts.Capture(n)
			if wantText, wantPlace := whole.Capture(n); text != wantText || place != wantPlace {
				t.Errorf("capture %d is %q, %d; want %q, %d", n, text, place, wantText, wantPlace)
			}
		}
	})
}
