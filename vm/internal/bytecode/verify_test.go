package bytecode

import "testing"

func TestVerifyRefuses(t *testing.T) {
	chunk := func(in Instruction) *Chunk {
		return &Chunk{
			Constants: []Constant{{Kind: String, Text: "k"}},
			Records:   [][]string{{"a", "b"}},
			Functions: []*Function{
				{Registers: 4, Code: []Instruction{in, {Op: Return}}},
				{Registers: 1, Code: []Instruction{{Op: Return}}, Captures: []Capture{{Index: 4}}},
			},
		}
	}
	if _, err := Decode(chunk(Instruction{Op: Move, A: 3, B: 3}).Encode()); err != nil {
		t.Fatal(err)
	}
	for what, in := range map[string]Instruction{
		"no operation":                {},
		"a register outside":          {Op: Move, B: 4},
		"an unused register outside":  {Op: Jump, A: 4},
		"too many live registers":     {Op: Move, Live: 5},
		"a missing upvalue":           {Op: GetUp},
		"a missing constant":          {Op: Load, K: 1},
		"arithmetic with a string":    {Op: AddK},
		"a jump out":                  {Op: Jump, D: 1},
		"a loop that costs no fuel":   {Op: Jump, D: -1},
		"a loop out":                  {Op: Loop, D: -2},
		"arguments outside":           {Op: Call, A: 2, B: 2},
		"results outside":             {Op: Call, A: 2, C: 3},
		"a record's values outside":   {Op: NewRecord, B: 3},
		"a method's receiver outside": {Op: Self, A: 3},
		"a loop's variable outside":   {Op: ForLoop, A: 1, D: -1},
		"an iterator's call outside":  {Op: IterCall, C: 1, D: -1},
		"... where there is none":     {Op: Vararg, C: 1},
		"a missing function":          {Op: Closure, D: 2},
		"a capture outside":           {Op: Closure, D: 1},
	} {
		if _, err := Decode(chunk(in).Encode()); err == nil {
			t.Errorf("%s was accepted", what)
		}
	}
}
