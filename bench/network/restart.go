package main

import (
	"slices"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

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
