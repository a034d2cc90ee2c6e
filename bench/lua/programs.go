package main

import (
	"embed"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	gopher "github.com/yuin/gopher-lua"

	"github.com/sojourn-agents/sojourn/vm"
)

//go:embed programs
var programs embed.FS

func source(name string) string { return string(must(programs.ReadFile("programs/" + name + ".lua"))) }

var engines = map[string]func(source string){
	"sojourn": func(source string) { run(start(source)) },
	"gopher":  func(source string) { check(gopher.NewState().DoString(source)) },
}

var library = vm.NewLibrary()

// slice is the fuel that a host gives an agent at a time.
const slice = 100_000

type terminal struct{}

func (terminal) Now() time.Time { return time.Now() }

func (terminal) Print(line string) error {
	_, err := fmt.Println(line)
	return err
}

func start(source string) *vm.Machine {
	m := vm.New(library, vm.DefaultLimits())
	m.Host = terminal{}
	m.Start(must(vm.Compile("bench", source, vm.DefaultLimits())), nil)
	return m
}

func run(m *vm.Machine) {
	for m.Run(slice) == vm.Preempted {
	}
	if m.Err() != nil {
		panic(m.Err().Message)
	}
}

func comparePrograms(filter *regexp.Regexp) {
	var ours, gophers []float64
	for _, file := range must(fs.Glob(programs, "programs/*.lua")) {
		name := strings.TrimSuffix(path.Base(file), ".lua")
		if !filter.MatchString(name) {
			continue
		}
		if ours == nil {
			fmt.Print("| program | lua5.1, ms | Sojourn ÷ lua5.1 | gopher-lua ÷ lua5.1 |\n|---|---|---|---|\n")
		}
		self := must(os.Executable())
		c, sojourn, other := math.Inf(1), math.Inf(1), math.NaN()
		for range *runs {
			c = min(c, processorTime(name, "lua5.1", "-"))
			sojourn = min(sojourn, processorTime(name, self, "-engine", "sojourn"))
		}
		if *withGopher {
			other = processorTime(name, self, "-engine", "gopher")
		}
		ours, gophers = append(ours, sojourn/c), append(gophers, other/c)
		fmt.Printf("| %s | %.0f | %.2f | %.2f |\n", name, 1000*c, sojourn/c, other/c)
	}
	if ours != nil {
		fmt.Printf("| geometric mean (target 1) | | %.2f | %.2f |\n", geometricMean(ours), geometricMean(gophers))
		fmt.Printf("| worst (target 1.6) | | %.2f | %.2f |\n\n", slices.Max(ours), slices.Max(gophers))
	}
}

// processorTime counts all the threads of a process, the collector's too, and checks its output.
func processorTime(name, command string, args ...string) (seconds float64) {
	cmd := exec.Command(command, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(source(name)), os.Stderr
	if got, want := must(cmd.Output()), must(programs.ReadFile("programs/"+name+".out")); !slices.Equal(got, want) {
		panic(fmt.Sprintf("%s printed %q, not %q", cmd, got, want))
	}
	return (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
}

func geometricMean(ratios []float64) float64 {
	var sum float64
	for _, ratio := range ratios {
		sum += math.Log(ratio)
	}
	return math.Exp(sum / float64(len(ratios)))
}
