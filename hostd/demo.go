package main

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/scripts"
)

type demoCommand struct{}

func (*demoCommand) Run(s *session) (err error) {
	defer s.catchHangUps()()
	fleet, err := startDemoFleet(s.ctx)
	defer func() { err = errors.Join(err, fleet.close()) }()
	if err != nil {
		return err
	}
	s.dir = fleet.dir(demoFounder)
	d := &demo{s: s, fleet: fleet}
	d.tellStory()
	if d.err != nil || !isTerminal(s.stdin) {
		return d.err
	}
	d.say("Your turn. The fleet lasts until you leave. Three things to try:")
	d.print("    n = 41; agent.go(\"shop-2\"); print(host.name(), n + 1)")
	d.print("    SELECT _host, count(*), sum(total) FROM orders GROUP BY _host")
	d.print("    .run %s SN-1001\n", fleet.dir("scripts/trace.lua"))
	d.print("Other terminals reach it with: hostd --dir %s", shellWord(s.dir))
	return s.execute("console")
}

// A demo tells a story with real commands. After one fails, the rest do nothing.
type demo struct {
	s     *session
	fleet *demoFleet
	err   error
}

func (d *demo) tellStory() {
	const sales = "SELECT category, sum(total) AS sales FROM orders JOIN products p ON p.id = product_id GROUP BY 1"

	d.print("Four hosts are up on loopback, each with its own database: hq, and three shops.")
	d.print("Each shop has 5,000 orders of its own, and all four have a copy of the products.")

	d.say("An agent hops in the middle of a loop, and its variables go with it.")
	d.list("tour.lua")
	d.hostd("run", "scripts/tour.lua")

	d.say("One query spans the fleet. Agents join and sum at the shops, and bring back only the totals.")
	d.hostd("query", sales)

	d.say("Asked again, it is a cache hit: the shops only confirm that nothing has changed.")
	d.hostd("query", sales)
	d.hostd("hot")

	d.say("A host stops in the middle of its task. An idle agent relieves it, at another copy.")
	d.stopDuring("shop-2", "shop-2 starts", func() { d.hostd("run", "scripts/demo/stocktake.lua") })
	d.do(func() error { return d.fleet.start("shop-2") })
	d.print("(shop-2 is started again)")

	d.say("A view is a table at hq that follows the shops. Each works out what its own changes mean for it.")
	d.hostd("view", "create", "takings", sales)
	d.hostd("exec", "--on", "shop-2", "INSERT INTO orders (product_id, quantity, total) VALUES (1, 10000, 90000)")
	d.hostd("view", "sync", "takings")
	d.hostd("exec", "SELECT * FROM takings ORDER BY category")
}

// stopDuring stops a host as soon as the commands in play print the cue.
func (d *demo) stopDuring(host, cue string, play func()) {
	screen := d.s.stdout
	defer func() { d.s.stdout = screen }()
	d.s.stdout = writerFunc(func(p []byte) (int, error) {
		n, err := screen.Write(p)
		if err == nil && bytes.Contains(p, []byte(cue)) {
			_, err = fmt.Fprintf(screen, "(%s is stopped)\n", host)
			err = errors.Join(err, d.fleet.stop(host))
		}
		return n, err
	})
	play()
}

func (d *demo) do(step func() error) {
	if d.err == nil {
		d.err = step()
	}
}

func (d *demo) print(format string, args ...any) {
	d.do(func() error { return d.s.printf(format, args...) })
}

// say opens a chapter, after giving someone at a terminal a moment with the last one.
func (d *demo) say(caption string) {
	if d.s.screen {
		select {
		case <-time.After(1500 * time.Millisecond):
		case <-d.s.ctx.Done():
		}
	}
	d.print("\n# %s\n", caption)
}

// list shows a script without the comment at its top.
func (d *demo) list(script string) {
	d.do(func() error {
		source, err := scripts.Files.ReadFile(script)
		for line := range strings.Lines(string(source)) {
			if !strings.HasPrefix(line, "--") {
				d.print("    %s", strings.TrimSuffix(line, "\n"))
			}
		}
		d.print("")
		return err
	})
}

// hostd shows a command as it would be typed, and runs it at the founder.
func (d *demo) hostd(args ...string) {
	typed := "$ hostd"
	for i, arg := range args {
		typed += " " + shellWord(arg)
		if strings.HasPrefix(arg, "scripts/") {
			args[i] = d.fleet.dir(arg)
		}
	}
	d.print("%s", typed)
	d.do(func() error { return d.s.execute(args...) })
}
