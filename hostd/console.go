package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/sojourn-agents/sojourn/hostd/control"
	"github.com/sojourn-agents/sojourn/vm"
)

type consoleCommand struct{ formatFlags }

// A console is the client's half of hostd console. console.lua is the half that travels.
type console struct {
	s          *session
	format     formatFlags
	interrupts chan os.Signal

	id, home string
	news     <-chan consoleItem
	dismiss  context.CancelFunc
	host     string   // where the agent last asked for a line
	idle     bool     // it is asking for one now
	offline  string   // its host, while that is out of reach
	globals  []string // the user's own, for completion
}

type consoleItem struct {
	control.ConsoleNews
	err error
}

// A lineReader gives whole entries, however many lines each has, and io.EOF after the last.
type lineReader func() (string, error)

// A fatalError ends the console, where others only end a line.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

func (cmd *consoleCommand) Run(s *session) error {
	c := &console{s: s, format: cmd.formatFlags, interrupts: make(chan os.Signal, 1)}
	interactive := isTerminal(s.stdin) && s.screen
	if interactive {
		// Ctrl-C ends a line now, and no longer the session.
		signal.Notify(c.interrupts, os.Interrupt)
		defer signal.Stop(c.interrupts)
		s.ctx = context.WithoutCancel(s.ctx)
	}
	defer func() { c.dismiss() }()
	if err := c.launch(); err != nil {
		return err
	}
	var read lineReader
	if interactive {
		s.notef("Lua, SQL or .help. This prompt is agent %s; Ctrl-D leaves.", c.id)
		read = c.editor()
	} else {
		read = readPipe(s.ctx, s.stdin)
	}

	failures := int64(0)
	for {
		entry, err := read()
		if err == nil {
			err = c.enter(entry)
		} else if err != io.EOF {
			return err
		}
		switch _, fatal := errors.AsType[fatalError](err); {
		case err == io.EOF && failures > 0 && !interactive:
			return fmt.Errorf("%s failed", count(failures, "line"))
		case err == io.EOF:
			return nil
		case fatal:
			return err
		case err != nil:
			s.notef("%v", err)
			failures++
		}
	}
}

// launch starts a fresh agent at home, in place of any earlier one.
func (c *console) launch() error {
	if c.dismiss != nil {
		c.dismiss()
	}
	ctx, dismiss := context.WithCancel(c.s.ctx)
	news := make(chan consoleItem, 256)
	c.news, c.dismiss, c.idle, c.offline = news, dismiss, false, ""
	go func() {
		defer close(news)
		for item, err := range control.Console.Items(ctx, c.s.dir, control.Nothing{}) {
			select {
			case news <- consoleItem{item, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return c.awaitAnswer(nil)
}

func (c *console) enter(entry string) error {
	select {
	case <-c.interrupts: // left over from the last line
	default:
	}
	for len(c.news) > 0 {
		if err := c.take(<-c.news); errors.As(err, new(fatalError)) {
			return err
		} else if err != nil {
			c.s.notef("%v", err)
		}
	}
	switch trimmed := strings.TrimSpace(entry); {
	case trimmed == "":
		return nil
	case isDotCommand(trimmed):
		return c.dotCommand(trimmed)
	case slices.Contains([]string{"help", "exit", "quit"}, trimmed) && !slices.Contains(c.globals, trimmed):
		return c.dotCommand("." + trimmed)
	case sqlWrite.MatchString(trimmed) && !compiles("return "+trimmed):
		return errors.New(`a line of SQL only reads. To write here, use db.exec("SQL"); at other hosts, .exec --on HOSTS "SQL"`)
	case strings.HasPrefix(trimmed, "="): // as in lua5.1
		return c.evaluate(trimmed[1:])
	case isSQL(trimmed):
		return c.command("query", "--format", string(c.format.Format), fmt.Sprint("--verbatim=", c.format.Verbatim), trimmed)
	default:
		return c.evaluate(entry)
	}
}

// command runs one of hostd's own commands, until it ends or Ctrl-C.
func (c *console) command(args ...string) error {
	line := *c.s
	ctx, release := signal.NotifyContext(line.ctx, os.Interrupt)
	defer release()
	line.ctx, line.stdin = ctx, nil
	return line.execute(args...)
}

func (c *console) evaluate(lua string) error {
	if c.offline != "" {
		return c.stranded()
	}
	if err := c.awaitAnswer(nil); err != nil { // to a line that was given up on
		return err
	}
	line, err := vm.Pack(vm.String(lua))
	if err != nil {
		return err
	}
	c.idle = false
	return c.awaitAnswer(c.order(control.Resume, line))
}

// order does not wait, since the agent's host may be offline. The channel gives its failure.
func (c *console) order(verb control.Verb, value []byte) <-chan error {
	request, failed := control.OrderRequest{Verb: verb, ID: c.id, Value: value}, make(chan error, 1)
	go func() {
		if err := control.Order.Call(c.s.ctx, c.s.dir, request, control.Terminal{}); err != nil {
			failed <- err
		}
	}()
	return failed
}

// awaitAnswer shows what the agent does until it asks for a line.
func (c *console) awaitAnswer(refused <-chan error) error {
	c.s.meter.restart()
	defer c.s.meter.erase()
	for aborting := false; !c.idle; {
		select {
		case item := <-c.news:
			if err := c.take(item); err != nil {
				return err
			}
			if c.offline != "" {
				return c.stranded()
			}
			if !strings.Contains(item.Waiting, consolePrompt) {
				c.s.showWaiting(item.Waiting)
			}
		case err := <-refused:
			c.idle = true
			return err
		case <-c.interrupts:
			if aborting {
				return errors.New("the line has not stopped yet. Wait for it, or start afresh with .home")
			}
			aborting = true
			c.order(control.Abort, nil)
		}
	}
	return nil
}

func (c *console) stranded() error {
	return fmt.Errorf("%s is out of reach, and your variables are there. Carry on when it is back, or type .home to start afresh at %s",
		c.offline, c.home)
}

// take shows one item of news, and returns the error of the line that it ends.
func (c *console) take(item consoleItem) (lineErr error) {
	if item.err != nil {
		return fatalError{item.err}
	}
	if item.ID == "" { // the channel is closed
		return fatalError{control.ErrInterrupted}
	}
	c.id, c.home, c.offline = item.ID, item.Home, item.Offline
	for _, e := range item.Events {
		switch {
		case e.Last:
			return fatalError{fmt.Errorf("the console's agent has ended: %s", e.Text)}
		case e.Kind == control.Helped && e.Agent == c.id && e.Text == consolePrompt:
			c.host, c.idle = e.Host, true
			lineErr = c.showAnswer(e.Values)
		default:
			if err := c.s.show([]control.Event{e}, eventFlags{}); err != nil {
				return fatalError{err}
			}
		}
	}
	return lineErr
}
