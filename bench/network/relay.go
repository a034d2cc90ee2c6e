package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

// relay attaches many hosts to one that has a process to itself. It reads /proc.
func relay(f *fleet) {
	hq := f.spawn(f.found("hq", transport.Config{}))
	token := hq.ask("invite")
	laptop := f.open(f.join(token, "laptop", transport.Config{}))
	before, began := hq.usage().Peak, time.Now()
	f.crowd(token, *visitors)
	joined := time.Since(began)

	const watched = 12 * time.Second // one round of heartbeats
	time.Sleep(watched)              // new links probe their paths at first
	cpu := hq.usage().CPU
	time.Sleep(watched)
	cpu = hq.usage().CPU - cpu

	began = time.Now()
	reached := 0
	for _, p := range laptop.Probe(background) {
		if p.Online && strings.HasPrefix(p.Name, "shop-") {
			ping(laptop, p.Name)
			reached++
		}
	}
	if reached != *visitors {
		panic(fmt.Sprintf("only %d of %d hosts were reached", reached, *visitors))
	}
	row(fmt.Sprintf("join and start %d dial-out hosts in one process", *visitors), joined.Round(time.Millisecond).String(), "")
	row("of those, reached from another through one relay", fmt.Sprintf("%d, in %v", reached, time.Since(began).Round(time.Millisecond)), "all")
	row("the relay's peak memory for each, with a tunnel to each", fmt.Sprintf("%d KB", int(hq.usage().Peak-before)/1024 / *visitors), "under 1 MB")
	row("the relay's CPU while they are idle", fmt.Sprintf("%.2f%% of a core", 100*cpu.Seconds()/watched.Seconds()), "under 0.5%")
}

func (c *child) usage() hostdtest.Usage { return must(hostdtest.UsageOf(c.cmd.Process.Pid)) }
