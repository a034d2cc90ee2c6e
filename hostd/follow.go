package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sojourn-agents/sojourn/agents/query"
	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime"
)

const (
	// Events that are ready together share a frame, up to these sizes.
	newsEvents = 1024
	newsBytes  = 1 << 20
	// lull is how long an agent is silent before the user is told what it waits for.
	lull = time.Second
)

// agentID completes an id that was typed without its home.
func (d *daemon) agentID(typed string) (runtime.ID, error) {
	typed = strings.TrimSpace(typed)
	id := runtime.ID(typed)
	if !strings.Contains(typed, "@") {
		id += runtime.ID("@" + d.host.Name())
	}
	if id.Check() == nil {
		return id, nil
	}
	for _, agent := range d.host.Agents() {
		if typed != "" && (agent.Label == typed || strings.HasPrefix(string(agent.ID), typed)) {
			return id, fmt.Errorf("%q is not an agent's id; did you mean %s?", typed, agent.ID)
		}
	}
	return id, fmt.Errorf("%.60q is not an agent's id, such as 7f3k9a2cqd@hq; hostd ps lists them", typed)
}

var eventKinds = map[runtime.EventKind]control.EventKind{
	runtime.Printed: control.Printed, runtime.Helped: control.Helped,
	runtime.Returned: control.Returned, runtime.Failed: control.Failed,
}

func eventOf(e runtime.Event, followed runtime.ID) control.Event {
	return control.Event{
		Kind: eventKinds[e.Kind], Agent: string(e.Agent), Host: e.Host, Time: e.Time,
		Text: e.Text, Traceback: e.Traceback, Values: e.Values,
		Last: e.Agent == followed && (e.Kind == runtime.Returned || e.Kind == runtime.Failed),
	}
}

func (d *daemon) follow(ctx context.Context, req control.FollowRequest, send func(control.News) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	id, err := d.agentID(req.ID)
	if err != nil {
		return err
	}
	ready := make(chan control.Event, newsEvents)
	var failure error
	go func() {
		defer close(ready)
		failure = d.readEvents(ctx, id, req, ready)
	}()
	for {
		var news control.News
		select {
		case event, open := <-ready:
			if !open {
				return failure
			}
			news.Add(event)
			for n, size := 0, 0; len(ready) > 0 && n < newsEvents && size < newsBytes; n++ {
				event = <-ready
				news.Add(event)
				size += len(event.Text) + len(event.Values)
			}
		case <-time.After(lull):
			news.Waiting = d.holdUp(ctx, id)
		}
		if err := send(news); err != nil {
			return err
		}
	}
}

func (d *daemon) readEvents(ctx context.Context, id runtime.ID, req control.FollowRequest, into chan<- control.Event) error {
	read := d.host.Follow
	if req.SoFar {
		read = d.host.Logs
	}
	first, job := true, false
	for e, err := range read(ctx, id) {
		if err != nil {
			return err
		}
		if first && req.Collects {
			_, job = query.JobOf(e)
		}
		first = false
		event := eventOf(e, id)
		if job && !event.Last {
			continue
		} else if job {
			event = control.Event{Kind: control.Returned, Last: true} // Collect says how it ended
		}
		if event.Kind == control.Returned && !event.Last {
			continue // a child's results are its parent's business
		}
		if req.Skip--; req.Skip >= 0 {
			continue
		}
		select {
		case into <- event:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return ctx.Err()
}

// holdUp says what an agent waits for, as far as its home knows.
func (d *daemon) holdUp(ctx context.Context, id runtime.ID) string {
	ctx, cancel := context.WithTimeout(ctx, lull)
	defer cancel()
	switch agent, err := d.host.Locate(ctx, id); {
	case err != nil && !errors.Is(err, runtime.ErrUnknownAgent):
		return fmt.Sprintf("waiting for %s, the home of agent %s", id.Home(), id)
	case agent.Why == "":
		return ""
	default:
		return fmt.Sprintf("agent %s at %s is %s (%s)", id, agent.Host, agent.State, agent.Why)
	}
}
