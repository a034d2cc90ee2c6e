package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/hostd/table"
	"github.com/sojourn-agents/sojourn/transport"
)

type statusCommand struct {
	Wait time.Duration `help:"Give the daemon this long to start." placeholder:"D"`
	formatFlags
}

// answerLimit is how long a daemon that has taken the call may stay silent.
const answerLimit = 10 * time.Second

func (c *statusCommand) Run(s *session) error {
	h, err := s.awaitDaemon(c.Wait)
	if err != nil {
		return err
	}
	if h.Address == "" && h.Relay == "" && h.Trouble == "" {
		s.notef("%s is not attached to any listening host. To see why: %s", h.Name, s.commandLine("hosts"))
	}
	t := table.NewWriter(s.stdout, s.style(c.formatFlags), "name", "state", "role", "address", "relay", "agents", "uptime", "version", "pid")
	return cmp.Or(t.Row(
		table.Text(h.Name), table.Text(cmp.Or(h.Trouble, "serving")), table.Text(role(h.Admin)), optional(h.Address), optional(h.Relay),
		table.Int(int64(h.Agents)), table.Duration(h.Uptime), table.Text(h.Version), table.Int(int64(h.PID)),
	), t.Close())
}

// awaitDaemon asks until the daemon answers, for at most patience.
func (s *session) awaitDaemon(patience time.Duration) (control.HostHealth, error) {
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(s.ctx, answerLimit)
		health, err := control.Health.First(ctx, s.dir, control.Nothing{})
		cancel()
		switch {
		case s.ctx.Err() != nil:
			return health, s.ctx.Err()
		case errors.Is(err, control.ErrInterrupted):
			err = errors.New("the daemon is there, but does not answer")
		case !isAbsence(err):
			return health, err
		}
		if time.Since(start) >= patience {
			return health, err
		}
	}
}

func isAbsence(err error) bool {
	return errors.Is(err, control.ErrNotServing) || errors.Is(err, control.ErrStopped)
}

func (d *daemon) health(_ context.Context, _ control.Nothing, send func(control.HostHealth) error) error {
	node := d.host.Node()
	self := node.Self()
	h := control.HostHealth{
		Name: self.Name, Version: transport.Version, Address: self.Address, Trouble: d.host.Trouble(), Admin: self.Admin,
		PID: os.Getpid(), Agents: int(d.host.Stats().Agents), Uptime: time.Since(d.started),
	}
	if relay, ok := node.Relay(); ok && !self.Listening {
		h.Relay = relay.Name
	}
	if node.Revoked() {
		h.Trouble = "revoked"
	}
	return send(h)
}
