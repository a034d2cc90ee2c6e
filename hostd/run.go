package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/runtime"
	"github.com/sojourn-agents/sojourn/vm"
)

type runCommand struct {
	Args   []string `arg:"" optional:"" name:"file" help:"The script (- for standard input), then its arguments, which it finds in ... as strings. Put -- before any that look like flags."`
	Code   *string  `short:"e" name:"eval" help:"Run this Lua in place of a file." placeholder:"CODE"`
	Name   string   `help:"A label for hostd ps." placeholder:"LABEL"`
	Detach bool     `short:"d" xor:"where" help:"Print the agent's id once a listening host holds it, and do not follow it."`
	Local  bool     `xor:"where" help:"Run on a throwaway host, with no daemon or set-up."`
	eventFlags
}

func (c *runCommand) Run(s *session) (err error) {
	script, args, err := c.script(s)
	if err != nil {
		return err
	}
	if c.Local {
		defer s.catchHangUps()()
		d, failure := openLocal()
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, d.close()) }()
		s.dir = d.host.Dir()
	}
	id, err := control.Launch.First(s.ctx, s.dir, control.LaunchRequest{
		Name: script.Name, Source: script.Source, Modules: script.Modules, Args: args, Label: c.Name, Detach: c.Detach,
	})
	if err != nil {
		return err
	}
	if c.Detach {
		return s.printf("%s", id)
	}
	last, err := s.watch(control.FollowRequest{ID: id}, c.eventFlags)
	switch {
	case err == nil:
		return s.conclude(last, c.eventFlags)
	case s.ctx.Err() != nil && !c.Local:
		return s.abandon(id)
	default:
		return err
	}
}

func (c *runCommand) script(s *session) (script runtime.Script, args []string, err error) {
	switch {
	case c.Code != nil:
		return runtime.Script{Name: "-e", Source: *c.Code}, c.Args, nil
	case len(c.Args) == 0:
		return script, nil, usagef("name a script, or give -e CODE")
	case c.Args[0] == "-":
		source, err := s.readInput()
		return runtime.Script{Name: "stdin", Source: string(source)}, c.Args[1:], err
	default:
		script, err = runtime.ReadScript(c.Args[0])
		return script, c.Args[1:], err
	}
}

// abandon kills the agent of a run that was interrupted.
func (s *session) abandon(id string) error {
	order := control.OrderRequest{Verb: control.Kill, ID: id, Timeout: 2 * time.Second}
	if err := control.Order.Call(context.WithoutCancel(s.ctx), s.dir, order, control.Terminal{}); err != nil {
		return control.Interruption(fmt.Errorf("interrupted, but agent %s may still run: %v", id, err))
	}
	return control.Interruption(fmt.Errorf("interrupted; agent %s was killed", id))
}

func (d *daemon) launch(ctx context.Context, req control.LaunchRequest, send func(string) error) error {
	args := make([]vm.Value, len(req.Args))
	for i, arg := range req.Args {
		args[i] = vm.String(arg)
	}
	id, err := d.host.Launch(ctx, runtime.Launch{
		Script: runtime.Script{Name: req.Name, Source: req.Source, Modules: req.Modules},
		Label:  req.Label, Args: args, Detach: req.Detach,
	})
	if err != nil {
		return err
	}
	return send(string(id))
}
