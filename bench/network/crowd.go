package main

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/hostdtest"
	"github.com/sojourn-agents/sojourn/transport"
)

// crowd enrols dial-out hosts, and then starts them.
func (f *fleet) crowd(token string, size int) {
	const width = 4
	dirs, nodes := make([]string, size), make([]*transport.Node, size)
	forAll := func(do func(i int)) {
		var workers sync.WaitGroup
		for first := range width {
			workers.Go(func() {
				for i := first; i < size; i += width {
					do(i)
				}
			})
		}
		workers.Wait()
	}
	forAll(func(i int) { dirs[i] = f.join(token, fmt.Sprint("shop-", i), transport.Config{}) })
	forAll(func(i int) { nodes[i] = open(dirs[i]) })
	f.Cleanup(func() { forAll(func(i int) { check(nodes[i].Close()) }) })
}

// crowdedCommands times the real binary in a large fleet, whose other hosts share this process.
func crowdedCommands(f *fleet) {
	daemons := hostdtest.New(f)
	hq, laptop := daemons.Add("hq"), daemons.Blank("laptop")
	token := strings.TrimSpace(hq.Run("invite", "--uses", fmt.Sprint(*crowdSize)))
	timed := func(what string, do func()) {
		began := time.Now()
		do()
		row(fmt.Sprintf("among %d hosts: %s", *crowdSize, what), time.Since(began).Round(time.Millisecond).String(), "")
	}
	listAll := func(h *hostdtest.Host) {
		if online := strings.Count(h.Run("hosts", "--format", "json"), `"online":true`); online != *crowdSize {
			panic(fmt.Sprintf("%s lists %d hosts as online", h.Name, online))
		}
	}
	timed("joining and starting the others, in one process", func() { f.crowd(token, *crowdSize-2) })
	timed("`join`", func() { laptop.Run("join", "laptop", token) })
	timed("`serve` until ready", func() { laptop.Start() })
	timed("`status`", func() { hq.Run("status") })
	timed("`hosts` at the relay", func() { listAll(hq) })
	timed("`hosts` at a dial-out host, which makes a link to each", func() { listAll(laptop) })
	timed("the same again", func() { listAll(laptop) })
	timed("`tag`", func() { hq.Run("tag", "laptop", "new") })
}
