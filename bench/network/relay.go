package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
	before, began := hq.peakMemory(), time.Now()
	f.crowd(token, *visitors)
	joined := time.Since(began)

	time.Sleep(*idleFor / 10)
	cpu, watched := hq.cpu(), *idleFor/4
	time.Sleep(watched)
	cpu = hq.cpu() - cpu

	began = time.Now()
	reached := 0
	for _, p := range laptop.Probe(background) {
		if p.Online && strings.HasPrefix(p.Name, "shop-") {
			ping(laptop, p.Name)
			reached++
		}
	}
	row(fmt.Sprintf("join and start %d dial-out hosts in one process", *visitors), joined.Round(time.Millisecond).String(), "")
	row("of those, reached from another through one relay", fmt.Sprintf("%d, in %v", reached, time.Since(began).Round(time.Millisecond)), "all")
	row("the relay's peak memory for each, with a tunnel to each", fmt.Sprintf("%d KB", (hq.peakMemory()-before) / *visitors), "under 1 MB")
	row("the relay's CPU while they are idle", fmt.Sprintf("%.2f%% of a core", 100*cpu.Seconds()/watched.Seconds()), "under 0.5%")
}

// crowd enrols dial-out hosts, and then starts them.
func (f *fleet) crowd(token string, size int) {
	var dirs []string
	for i := range size {
		dirs = append(dirs, f.join(token, fmt.Sprint("shop-", i), transport.Config{}))
	}
	for _, dir := range dirs {
		f.open(dir)
	}
}

// peakMemory is in kilobytes.
func (c *child) peakMemory() (kb int) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid)))), "VmHWM:")
	must(fmt.Sscan(rest, &kb))
	return kb
}

func (c *child) cpu() (total time.Duration) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", c.cmd.Process.Pid))) {
		var running int64
		must(fmt.Sscan(string(must(os.ReadFile(thread))), &running))
		total += time.Duration(running)
	}
	return total
}

var downtimes = []time.Duration{0, 700 * time.Millisecond, 7 * time.Second}

// restarts kills a host with no chance to tell anyone, and times from the start
// of its new process to the first answered stream.
func restarts(f *fleet) {
	hqDir := f.found("hq", transport.Config{})
	hq := f.spawn(hqDir)
	token := hq.ask("invite")
	depot := f.open(f.join(token, "depot", listening))
	shopDir := f.join(token, "shop", transport.Config{})
	shop := f.spawn(shopDir)

	measure := func(what string, victim **child, dir string, caller func(), callee func()) {
		var times []time.Duration
		for _, down := range downtimes {
			caller()
			time.Sleep(300 * time.Millisecond)
			(*victim).kill()
			done := make(chan struct{})
			go func() { caller(); close(done) }()
			time.Sleep(down)
			began := time.Now()
			*victim = f.spawn(dir)
			callee()
			<-done
			times = append(times, time.Since(began))
		}
		row(what+", worst of 0, 0.7 and 7 s down", slices.Max(times).Round(time.Millisecond).String(), "within 1 s")
	}
	measure("a restarted dial-out host answers through its relay", &shop, shopDir, func() { ping(depot, "shop") }, func() {})
	measure("a restarted listening host answers", &hq, hqDir, func() { ping(depot, "hq") }, func() {})
	check(depot.Close())
	f.open(f.join(token, "van", transport.Config{Metered: true}))
	measure("a restarted relay reaches an idle, metered visitor", &hq, hqDir, func() {}, func() { hq.ask("ping van") })
}

// daemonRestarts is restarts with the real binary, until an agent that waits for the host has been there.
func daemonRestarts(f *fleet) {
	daemons := hostdtest.New(f)
	hq := daemons.Add("hq")
	shop, laptop := daemons.Add("shop", hostdtest.DialOut()), daemons.Add("laptop", hostdtest.DialOut())
	for _, victim := range []*hostdtest.Host{shop, hq} {
		var times []time.Duration
		for _, down := range downtimes {
			visit := []string{"run", "-e", `agent.go("shop")`}
			laptop.Run(visit...)
			victim.Kill()
			waiting := laptop.Command(visit...)
			check(waiting.Start())
			time.Sleep(down)
			began := time.Now()
			victim.Start()
			check(waiting.Wait())
			times = append(times, time.Since(began))
		}
		row("`hostd serve` restarts at "+victim.Name+", until an agent has gone from laptop through hq to shop", slices.Max(times).Round(time.Millisecond).String(), "within 1 s")
	}
}
