package vm_test

import (
	"os"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/sojourn-agents/sojourn/vm"
)

func TestCollectorIsLazyOnlyWhileBusy(t *testing.T) {
	if os.Getenv("GOGC") != "" {
		t.Skip("GOGC is set")
	}
	vm.PaceCollector()
	until := func(what string, holds func(percent uint64) bool, meanwhile func()) {
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); meanwhile() {
			if metrics.Read(percent); holds(percent[0].Value.Uint64()) {
				return
			}
		}
		t.Fatalf("%s, GOGC stays at %d", what, percent[0].Value.Uint64())
	}
	busy := start(t, `while true do local _ = {} end`)
	until("while busy", func(percent uint64) bool { return percent > 100 }, func() { busy.Run(10_000) })
	until("while idle", func(percent uint64) bool { return percent == 100 }, func() { time.Sleep(20 * time.Millisecond) })
}
