package main

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/sojourn-agents/sojourn/scripts"
)

type demoCommand struct{}

func (*demoCommand) Run(s *session) (err error) {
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
	d.print("    .run %s SN-1001\n", filepath.Join(fleet.dir("scripts"), "trace.lua"))
	d.print("Other terminals reach it with: hostd --dir %s", s.dir)
	return s.execute("console")
}

// A demo tells a story with real commands. After one fails, the rest do nothing.
type demo struct {
	s     *session
	fleet *demoFleet
	err   error
}

func (d *demo) tellStory() {
	d.say("Four hosts are up on loopback, each with its own database: hq, and three shops with 5,000 orders each.")

	d.say("An agent hops in the middle of a loop, and its variables go with it.")
	d.list("tour.lua")
	d.hostd("run", "scripts/tour.lua")
}

func (d *demo) do(step func() error) {
	if d.err == nil {
		d.err = step()
	}
}

func (d *demo) print(format string, args ...any) {
	d.do(func() error { return d.s.printf(format, args...) })
}

func (d *demo) say(caption string) { d.print("\n# %s\n", caption) }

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
		if strings.Contains(arg, " ") {
			arg = `"` + arg + `"`
		}
		typed += " " + arg
		if strings.HasPrefix(arg, "scripts/") {
			args[i] = d.fleet.dir(arg)
		}
	}
	d.print("%s", typed)
	d.do(func() error { return d.s.execute(args...) })
}
