package main

import (
	"context"
	_ "embed"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

//go:embed console.lua
var consoleSource string

const (
	// consolePrompt is the reason with which a console's agent calls for help when it wants a line.
	consolePrompt = "waiting for a line at the console"
	// consoleShelf lists the agents of open consoles, which a crash would otherwise leave for ever.
	consoleShelf = "consoles"
	// absenceLimit is how long the agent's host may be out of reach before the user is told.
	absenceLimit = 2 * time.Second
)

// console launches a console's agent and reports on it for as long as the call lasts.
func (d *daemon) console(ctx context.Context, _ control.Nothing, send func(control.ConsoleNews) error) error {
	id, err := d.host.Launch(ctx, runtime.Launch{
		Script: runtime.Script{Name: "console.lua", Source: consoleSource},
		Label:  "console", Args: []vm.Value{vm.String(consolePrompt)}, Transient: true,
	})
	if err != nil {
		return err
	}
	d.host.Shelf(consoleShelf).Put(string(id), []byte{1})
	defer d.dismissConsole(id)

	var last control.ConsoleNews
	return d.follow(ctx, control.FollowRequest{ID: string(id)}, func(news control.News) error {
		next := control.ConsoleNews{News: news, ID: string(id), Home: d.host.Name()}
		if len(news.Events) == 0 {
			next.Offline = d.unreachableHostOf(ctx, id)
			if next.Waiting == last.Waiting && next.Offline == last.Offline {
				return nil
			}
		}
		last = next
		return send(next)
	})
}

func (d *daemon) unreachableHostOf(ctx context.Context, id runtime.ID) string {
	agent, err := d.host.Locate(ctx, id)
	if err != nil || agent.Host == d.host.Name() {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, absenceLimit)
	defer cancel()
	if d.host.Node().Await(ctx, agent.Host) != nil {
		return agent.Host
	}
	return ""
}

func (d *daemon) dismissConsole(id runtime.ID) {
	d.host.Forget(id)
	d.host.Shelf(consoleShelf).Delete(string(id))
}

func (d *daemon) dismissConsoles() {
	var stale []runtime.ID
	for id := range d.host.Shelf(consoleShelf).Scan("") {
		stale = append(stale, runtime.ID(id))
	}
	for _, id := range stale {
		d.dismissConsole(id)
	}
}
