package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

//go:embed library.lua
var libraryCases string

// A timing is what one case of library.lua printed.
type timing struct {
	name, result string
	nanoseconds  float64
}

// timeCases takes each case's best time, with the source on the command's standard input.
func timeCases(command string, args ...string) (best []timing) {
	for range *runs {
		cmd := exec.Command(command, args...)
		cmd.Stdin, cmd.Stderr = strings.NewReader(fmt.Sprintf("local only = %q %s", *cases, libraryCases)), os.Stderr
		for i, line := range slices.Collect(strings.Lines(string(must(cmd.Output())))) {
			fields := strings.Split(line, "\t")
			t := timing{fields[0], fields[2], must(strconv.ParseFloat(fields[1], 64))}
			if i == len(best) {
				best = append(best, t)
			}
			best[i].nanoseconds = min(best[i].nanoseconds, t.nanoseconds)
		}
	}
	return best
}

func compareLibrary() {
	ours, theirs := timeCases(must(os.Executable()), "-engine", "sojourn"), timeCases("lua5.1", "-")
	ratios, order := make([]float64, len(theirs)), make([]int, len(theirs))
	for i, want := range theirs {
		if ours[i].result != want.result {
			panic(fmt.Sprintf("%s gave %q, not %q", want.name, ours[i].result, want.result))
		}
		ratios[i], order[i] = ours[i].nanoseconds/want.nanoseconds, i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(ratios[b], ratios[a]) })
	fmt.Printf("| the slowest of %d cases | lua5.1, ns | Sojourn ÷ lua5.1 |\n|---|---|---|\n", len(order))
	for _, i := range order[:min(*slowest, len(order))] {
		fmt.Printf("| `%s` | %.0f | %.2f |\n", theirs[i].name, theirs[i].nanoseconds, ratios[i])
	}
	fmt.Printf("| geometric mean of all | | %.2f |\n\n", geometricMean(ratios))
}
