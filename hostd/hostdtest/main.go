package hostdtest

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// Main gives a benchmark's main function a TB, whose clean-ups run on return, Fatalf and Ctrl-C.
func Main(run func(TB)) {
	p := &program{}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() { p.Fatalf("%v", <-signals) }()
	defer p.cleanUp()
	run(p)
}

type program struct {
	mu       sync.Mutex
	cleanups []func()
}

func (*program) Helper() {}

func (*program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Fatalf(format string, args ...any) {
	p.Logf(format, args...)
	p.cleanUp()
	os.Exit(1)
}

func (p *program) Cleanup(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, fn)
}

func (p *program) cleanUp() {
	p.mu.Lock()
	cleanups := p.cleanups
	p.cleanups = nil
	p.mu.Unlock()
	for _, fn := range slices.Backward(cleanups) {
		fn()
	}
}
